"""`circle.quantize`'s options for activations, as a request."""

from __future__ import annotations

from typing import NamedTuple

from circle.quantization.integer.coding import Precision, parse_granularity, parse_type
from circle.quantization.integer.config import read_config
from circle.quantization.integer.conventions import Conventions
from circle.quantization.integer.quantizer import Request
from circle.quantization.integer.ranges import parse_method
from circle.quantization.overrides import Config
from circle.targets import find_target


class IntegerOptions(NamedTuple):
    granularity: str | None
    ranges: str | None
    input_type: str | None
    output_type: str | None

    def request(self, activations: str, config: Config | None, target: str | None) -> Request:
        layers = read_config(config)
        granularity = self.granularity or layers.default_granularity or "channel"
        return Request(
            Precision(parse_type(activations), parse_granularity(granularity)),
            parse_method(self.ranges or "least-error"),
            Conventions(),
            layers,
            self.input_type or "float32",
            self.output_type or "float32",
            None if target is None else find_target(target),
        )
