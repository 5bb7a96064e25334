# Generated from schema/*.fbs by schema/generate.py. Do not edit.
"""The enums and tables of the circle format, with the few that only TFLite has."""

from __future__ import annotations

from circle.support.tables import Field, Kind, OpenEnum, Table

__all__ = [
    "ATan2Options",
    "AbsOptions",
    "ActivationFunctionType",
    "AddNOptions",
    "AddOptions",
    "ArgMaxOptions",
    "ArgMinOptions",
    "AssignVariableOptions",
    "AttentionOptions",
    "BCQFullyConnectedOptions",
    "BCQGatherOptions",
    "BatchMatMulOptions",
    "BatchToSpaceNDOptions",
    "BidirectionalSequenceLSTMOptions",
    "BidirectionalSequenceRNNOptions",
    "BitcastOptions",
    "BitwiseXorOptions",
    "BlockwiseQuantization",
    "BroadcastToOptions",
    "BucketizeOptions",
    "Buffer",
    "BuiltinOperator",
    "BuiltinOptions",
    "BuiltinOptions2",
    "CallOnceOptions",
    "CallOptions",
    "CastOptions",
    "CombinerType",
    "CompressionType",
    "ConcatEmbeddingsOptions",
    "ConcatenationOptions",
    "Conv2DOptions",
    "Conv3DOptions",
    "CosOptions",
    "CumsumOptions",
    "CustomOptionsFormat",
    "CustomQuantization",
    "DataFormat",
    "DensifyOptions",
    "DepthToSpaceOptions",
    "DepthwiseConv2DOptions",
    "DequantizeOptions",
    "DilateOptions",
    "DimensionMetadata",
    "DimensionType",
    "DivOptions",
    "DynamicUpdateSliceOptions",
    "EmbeddingLookupSparseOptions",
    "EqualOptions",
    "ExpOptions",
    "ExpandDimsOptions",
    "ExternalBuffer",
    "ExternalBufferGroup",
    "FakeQuantOptions",
    "FillOptions",
    "FloorDivOptions",
    "FloorModOptions",
    "FullyConnectedOptions",
    "FullyConnectedOptionsWeightsFormat",
    "GRUOptions",
    "GatherNdOptions",
    "GatherOptions",
    "GeluOptions",
    "GreaterEqualOptions",
    "GreaterOptions",
    "HardSwishOptions",
    "HashtableFindOptions",
    "HashtableImportOptions",
    "HashtableOptions",
    "HashtableSizeOptions",
    "IfOptions",
    "InstanceNormOptions",
    "Int32Vector",
    "L2NormOptions",
    "LSHProjectionOptions",
    "LSHProjectionType",
    "LSTMKernelType",
    "LSTMOptions",
    "LeakyReluOptions",
    "LessEqualOptions",
    "LessOptions",
    "LocalResponseNormalizationOptions",
    "LogSoftmaxOptions",
    "LogicalAndOptions",
    "LogicalNotOptions",
    "LogicalOrOptions",
    "MXQuantization",
    "MatrixDiagOptions",
    "MatrixSetDiagOptions",
    "MaximumMinimumOptions",
    "Metadata",
    "MirrorPadMode",
    "MirrorPadOptions",
    "Model",
    "MulOptions",
    "MultiAxisQuantization",
    "NegOptions",
    "NonMaxSuppressionV4Options",
    "NonMaxSuppressionV5Options",
    "NotEqualOptions",
    "OneHotOptions",
    "Operator",
    "OperatorCode",
    "PackOptions",
    "PadOptions",
    "PadV2Options",
    "Padding",
    "Pool2DOptions",
    "PowOptions",
    "QuantizationDetails",
    "QuantizationParameters",
    "QuantizeOptions",
    "RNNOptions",
    "RandomOptions",
    "RangeOptions",
    "RankOptions",
    "ReadVariableOptions",
    "ReduceWindowFunction",
    "ReduceWindowOptions",
    "ReducerOptions",
    "ReshapeOptions",
    "ResizeBilinearOptions",
    "ResizeNearestNeighborOptions",
    "ReverseSequenceOptions",
    "ReverseV2Options",
    "Rfft2dOptions",
    "RightShiftOptions",
    "RmsNormOptions",
    "RngAlgorithm",
    "RoPEMode",
    "RoPEOptions",
    "RunModelOptions",
    "SVDFOptions",
    "ScatterNdOptions",
    "SegmentSumOptions",
    "SelectOptions",
    "SelectV2Options",
    "SequenceRNNOptions",
    "ShapeOptions",
    "SignOptions",
    "SignatureDef",
    "SkipGramOptions",
    "SliceOptions",
    "SoftmaxOptions",
    "SpaceToBatchNDOptions",
    "SpaceToDepthOptions",
    "SparseIndexVector",
    "SparseToDenseOptions",
    "SparsityParameters",
    "SplitOptions",
    "SplitVOptions",
    "SquareOptions",
    "SquaredDifferenceOptions",
    "SqueezeOptions",
    "StableHLOCompositeOptions",
    "StablehloBroadcastInDimOptions",
    "StablehloCaseOptions",
    "StablehloCompareOptions",
    "StablehloComparisonDirection",
    "StablehloComparisonType",
    "StablehloConcatenateOptions",
    "StablehloConvolutionOptions",
    "StablehloCustomCallOptions",
    "StablehloDotGeneralOptions",
    "StablehloDynamicSliceOptions",
    "StablehloGatherOptions",
    "StablehloIotaOptions",
    "StablehloPadOptions",
    "StablehloPrecisionConfig",
    "StablehloReduceOptions",
    "StablehloReduceWindowOptions",
    "StablehloRngBitGeneratorOptions",
    "StablehloScatterOptions",
    "StablehloShiftLeftOptions",
    "StablehloSliceOptions",
    "StablehloSortOptions",
    "StablehloTransposeOptions",
    "StablehloWhileOptions",
    "StridedSliceOptions",
    "SubGraph",
    "SubOptions",
    "Tensor",
    "TensorMap",
    "TensorType",
    "TileOptions",
    "TopKV2Options",
    "TransposeConvOptions",
    "TransposeOptions",
    "Uint16Vector",
    "Uint8Vector",
    "UnidirectionalSequenceLSTMOptions",
    "UniqueOptions",
    "UnpackOptions",
    "UnsortedSegmentMaxOptions",
    "UnsortedSegmentMinOptions",
    "UnsortedSegmentProdOptions",
    "UnsortedSegmentSumOptions",
    "VarHandleOptions",
    "VariantSubType",
    "WhereOptions",
    "WhileOptions",
    "ZerosLikeOptions",
]

IDENTIFIER = b"CIR0"


class ActivationFunctionType(OpenEnum):
    NONE = 0
    RELU = 1
    RELU_N1_TO_1 = 2
    RELU6 = 3
    TANH = 4
    SIGN_BIT = 5


class BuiltinOperator(OpenEnum):
    ATTENTION = -9
    RUN_MODEL = -8
    ROPE = -7
    RMS_NORM = -6
    GRU = -5
    BCQ_GATHER = -4
    BCQ_FULLY_CONNECTED = -3
    INSTANCE_NORM = -2
    ADD = 0
    AVERAGE_POOL_2D = 1
    CONCATENATION = 2
    CONV_2D = 3
    DEPTHWISE_CONV_2D = 4
    DEPTH_TO_SPACE = 5
    DEQUANTIZE = 6
    EMBEDDING_LOOKUP = 7
    FLOOR = 8
    FULLY_CONNECTED = 9
    HASHTABLE_LOOKUP = 10
    L2_NORMALIZATION = 11
    L2_POOL_2D = 12
    LOCAL_RESPONSE_NORMALIZATION = 13
    LOGISTIC = 14
    LSH_PROJECTION = 15
    LSTM = 16
    MAX_POOL_2D = 17
    MUL = 18
    RELU = 19
    RELU_N1_TO_1 = 20
    RELU6 = 21
    RESHAPE = 22
    RESIZE_BILINEAR = 23
    RNN = 24
    SOFTMAX = 25
    SPACE_TO_DEPTH = 26
    SVDF = 27
    TANH = 28
    CONCAT_EMBEDDINGS = 29
    SKIP_GRAM = 30
    CALL = 31
    CUSTOM = 32
    EMBEDDING_LOOKUP_SPARSE = 33
    PAD = 34
    UNIDIRECTIONAL_SEQUENCE_RNN = 35
    GATHER = 36
    BATCH_TO_SPACE_ND = 37
    SPACE_TO_BATCH_ND = 38
    TRANSPOSE = 39
    MEAN = 40
    SUB = 41
    DIV = 42
    SQUEEZE = 43
    UNIDIRECTIONAL_SEQUENCE_LSTM = 44
    STRIDED_SLICE = 45
    BIDIRECTIONAL_SEQUENCE_RNN = 46
    EXP = 47
    TOPK_V2 = 48
    SPLIT = 49
    LOG_SOFTMAX = 50
    DELEGATE = 51
    BIDIRECTIONAL_SEQUENCE_LSTM = 52
    CAST = 53
    PRELU = 54
    MAXIMUM = 55
    ARG_MAX = 56
    MINIMUM = 57
    LESS = 58
    NEG = 59
    PADV2 = 60
    GREATER = 61
    GREATER_EQUAL = 62
    LESS_EQUAL = 63
    SELECT = 64
    SLICE = 65
    SIN = 66
    TRANSPOSE_CONV = 67
    SPARSE_TO_DENSE = 68
    TILE = 69
    EXPAND_DIMS = 70
    EQUAL = 71
    NOT_EQUAL = 72
    LOG = 73
    SUM = 74
    SQRT = 75
    RSQRT = 76
    SHAPE = 77
    POW = 78
    ARG_MIN = 79
    FAKE_QUANT = 80
    REDUCE_PROD = 81
    REDUCE_MAX = 82
    PACK = 83
    LOGICAL_OR = 84
    ONE_HOT = 85
    LOGICAL_AND = 86
    LOGICAL_NOT = 87
    UNPACK = 88
    REDUCE_MIN = 89
    FLOOR_DIV = 90
    REDUCE_ANY = 91
    SQUARE = 92
    ZEROS_LIKE = 93
    FILL = 94
    FLOOR_MOD = 95
    RANGE = 96
    RESIZE_NEAREST_NEIGHBOR = 97
    LEAKY_RELU = 98
    SQUARED_DIFFERENCE = 99
    MIRROR_PAD = 100
    ABS = 101
    SPLIT_V = 102
    UNIQUE = 103
    CEIL = 104
    REVERSE_V2 = 105
    ADD_N = 106
    GATHER_ND = 107
    COS = 108
    WHERE = 109
    RANK = 110
    ELU = 111
    REVERSE_SEQUENCE = 112
    MATRIX_DIAG = 113
    QUANTIZE = 114
    MATRIX_SET_DIAG = 115
    ROUND = 116
    HARD_SWISH = 117
    IF = 118
    WHILE = 119
    NON_MAX_SUPPRESSION_V4 = 120
    NON_MAX_SUPPRESSION_V5 = 121
    SCATTER_ND = 122
    SELECT_V2 = 123
    DENSIFY = 124
    SEGMENT_SUM = 125
    BATCH_MATMUL = 126
    PLACEHOLDER_FOR_GREATER_OP_CODES = 127
    CUMSUM = 128
    CALL_ONCE = 129
    BROADCAST_TO = 130
    RFFT2D = 131
    CONV_3D = 132
    IMAG = 133
    REAL = 134
    COMPLEX_ABS = 135
    HASHTABLE = 136
    HASHTABLE_FIND = 137
    HASHTABLE_IMPORT = 138
    HASHTABLE_SIZE = 139
    REDUCE_ALL = 140
    CONV_3D_TRANSPOSE = 141
    VAR_HANDLE = 142
    READ_VARIABLE = 143
    ASSIGN_VARIABLE = 144
    BROADCAST_ARGS = 145
    RANDOM_STANDARD_NORMAL = 146
    BUCKETIZE = 147
    RANDOM_UNIFORM = 148
    MULTINOMIAL = 149
    GELU = 150
    DYNAMIC_UPDATE_SLICE = 151
    RELU_0_TO_1 = 152
    UNSORTED_SEGMENT_PROD = 153
    UNSORTED_SEGMENT_MAX = 154
    UNSORTED_SEGMENT_SUM = 155
    ATAN2 = 156
    UNSORTED_SEGMENT_MIN = 157
    SIGN = 158
    BITCAST = 159
    BITWISE_XOR = 160
    RIGHT_SHIFT = 161
    STABLEHLO_LOGISTIC = 162
    STABLEHLO_ADD = 163
    STABLEHLO_DIVIDE = 164
    STABLEHLO_MULTIPLY = 165
    STABLEHLO_MAXIMUM = 166
    STABLEHLO_RESHAPE = 167
    STABLEHLO_CLAMP = 168
    STABLEHLO_CONCATENATE = 169
    STABLEHLO_BROADCAST_IN_DIM = 170
    STABLEHLO_CONVOLUTION = 171
    STABLEHLO_SLICE = 172
    STABLEHLO_CUSTOM_CALL = 173
    STABLEHLO_REDUCE = 174
    STABLEHLO_ABS = 175
    STABLEHLO_AND = 176
    STABLEHLO_COSINE = 177
    STABLEHLO_EXPONENTIAL = 178
    STABLEHLO_FLOOR = 179
    STABLEHLO_LOG = 180
    STABLEHLO_MINIMUM = 181
    STABLEHLO_NEGATE = 182
    STABLEHLO_OR = 183
    STABLEHLO_POWER = 184
    STABLEHLO_REMAINDER = 185
    STABLEHLO_RSQRT = 186
    STABLEHLO_SELECT = 187
    STABLEHLO_SUBTRACT = 188
    STABLEHLO_TANH = 189
    STABLEHLO_SCATTER = 190
    STABLEHLO_COMPARE = 191
    STABLEHLO_CONVERT = 192
    STABLEHLO_DYNAMIC_SLICE = 193
    STABLEHLO_DYNAMIC_UPDATE_SLICE = 194
    STABLEHLO_PAD = 195
    STABLEHLO_IOTA = 196
    STABLEHLO_DOT_GENERAL = 197
    STABLEHLO_REDUCE_WINDOW = 198
    STABLEHLO_SORT = 199
    STABLEHLO_WHILE = 200
    STABLEHLO_GATHER = 201
    STABLEHLO_TRANSPOSE = 202
    DILATE = 203
    STABLEHLO_RNG_BIT_GENERATOR = 204
    REDUCE_WINDOW = 205
    STABLEHLO_COMPOSITE = 206
    STABLEHLO_SHIFT_LEFT = 207
    STABLEHLO_CBRT = 208
    STABLEHLO_CASE = 209


class Padding(OpenEnum):
    SAME = 0
    VALID = 1


class TensorType(OpenEnum):
    MXINT8 = -7
    MXFP4 = -6
    GGML_Q8_1 = -5
    GGML_Q8_0 = -4
    GGML_Q4_1 = -3
    GGML_Q4_0 = -2
    UINT4 = -1
    FLOAT32 = 0
    FLOAT16 = 1
    INT32 = 2
    UINT8 = 3
    INT64 = 4
    STRING = 5
    BOOL = 6
    INT16 = 7
    COMPLEX64 = 8
    INT8 = 9
    FLOAT64 = 10
    COMPLEX128 = 11
    UINT64 = 12
    RESOURCE = 13
    VARIANT = 14
    UINT32 = 15
    UINT16 = 16
    INT4 = 17
    BFLOAT16 = 18
    INT2 = 19
    FLOAT8_E4M3FN = 21
    FLOAT8_E5M2 = 22


class Conv2DOptions(Table):
    padding: Padding = Padding.SAME
    stride_w: int = 0
    stride_h: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1
    quantized_bias_type: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "padding", Kind.SCALAR, "b", Padding),
        Field(1, "stride_w", Kind.SCALAR, "i"),
        Field(2, "stride_h", Kind.SCALAR, "i"),
        Field(3, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(4, "dilation_w_factor", Kind.SCALAR, "i"),
        Field(5, "dilation_h_factor", Kind.SCALAR, "i"),
        Field(6, "quantized_bias_type", Kind.SCALAR, "b", TensorType),
    )


class DepthwiseConv2DOptions(Table):
    padding: Padding = Padding.SAME
    stride_w: int = 0
    stride_h: int = 0
    depth_multiplier: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1

    FIELDS = (
        Field(0, "padding", Kind.SCALAR, "b", Padding),
        Field(1, "stride_w", Kind.SCALAR, "i"),
        Field(2, "stride_h", Kind.SCALAR, "i"),
        Field(3, "depth_multiplier", Kind.SCALAR, "i"),
        Field(4, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(5, "dilation_w_factor", Kind.SCALAR, "i"),
        Field(6, "dilation_h_factor", Kind.SCALAR, "i"),
    )


class ConcatEmbeddingsOptions(Table):
    num_channels: int = 0
    num_columns_per_channel: tuple[int, ...] | None = None
    embedding_dim_per_channel: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "num_channels", Kind.SCALAR, "i"),
        Field(1, "num_columns_per_channel", Kind.VECTOR, "i"),
        Field(2, "embedding_dim_per_channel", Kind.VECTOR, "i"),
    )


class LSHProjectionType(OpenEnum):
    UNKNOWN = 0
    SPARSE = 1
    DENSE = 2


class LSHProjectionOptions(Table):
    type: LSHProjectionType = LSHProjectionType.UNKNOWN

    FIELDS = (
        Field(0, "type", Kind.SCALAR, "b", LSHProjectionType),
    )


class Pool2DOptions(Table):
    padding: Padding = Padding.SAME
    stride_w: int = 0
    stride_h: int = 0
    filter_width: int = 0
    filter_height: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "padding", Kind.SCALAR, "b", Padding),
        Field(1, "stride_w", Kind.SCALAR, "i"),
        Field(2, "stride_h", Kind.SCALAR, "i"),
        Field(3, "filter_width", Kind.SCALAR, "i"),
        Field(4, "filter_height", Kind.SCALAR, "i"),
        Field(5, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


class SVDFOptions(Table):
    rank: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "rank", Kind.SCALAR, "i"),
        Field(1, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(2, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class RNNOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class FullyConnectedOptionsWeightsFormat(OpenEnum):
    DEFAULT = 0
    SHUFFLED4x16INT8 = 1
    SHUFFLED16x1FLOAT32 = 127


class FullyConnectedOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    weights_format: FullyConnectedOptionsWeightsFormat = FullyConnectedOptionsWeightsFormat.DEFAULT
    keep_num_dims: bool = False
    asymmetric_quantize_inputs: bool = False
    quantized_bias_type: TensorType = TensorType.FLOAT32
    quant_spec: bytes | None = None

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "weights_format", Kind.SCALAR, "b", FullyConnectedOptionsWeightsFormat),
        Field(2, "keep_num_dims", Kind.SCALAR, "?"),
        Field(3, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
        Field(4, "quantized_bias_type", Kind.SCALAR, "b", TensorType),
        Field(5, "quant_spec", Kind.BYTES, "B"),
    )


class SoftmaxOptions(Table):
    beta: float = 0.0

    FIELDS = (
        Field(0, "beta", Kind.SCALAR, "f"),
    )


class ConcatenationOptions(Table):
    axis: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "axis", Kind.SCALAR, "i"),
        Field(1, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


class AddOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    pot_scale_int16: bool = True

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "pot_scale_int16", Kind.SCALAR, "?"),
    )


class L2NormOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


class LocalResponseNormalizationOptions(Table):
    radius: int = 0
    bias: float = 0.0
    alpha: float = 0.0
    beta: float = 0.0

    FIELDS = (
        Field(0, "radius", Kind.SCALAR, "i"),
        Field(1, "bias", Kind.SCALAR, "f"),
        Field(2, "alpha", Kind.SCALAR, "f"),
        Field(3, "beta", Kind.SCALAR, "f"),
    )


class LSTMKernelType(OpenEnum):
    FULL = 0
    BASIC = 1


class LSTMOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    kernel_type: LSTMKernelType = LSTMKernelType.FULL
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "cell_clip", Kind.SCALAR, "f"),
        Field(2, "proj_clip", Kind.SCALAR, "f"),
        Field(3, "kernel_type", Kind.SCALAR, "b", LSTMKernelType),
        Field(4, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class ResizeBilinearOptions(Table):
    new_height: int = 0
    new_width: int = 0
    align_corners: bool = False
    half_pixel_centers: bool = False

    FIELDS = (
        Field(0, "new_height", Kind.SCALAR, "i"),
        Field(1, "new_width", Kind.SCALAR, "i"),
        Field(2, "align_corners", Kind.SCALAR, "?"),
        Field(3, "half_pixel_centers", Kind.SCALAR, "?"),
    )


class CallOptions(Table):
    subgraph: int = 0

    FIELDS = (
        Field(0, "subgraph", Kind.SCALAR, "I"),
    )


class ReshapeOptions(Table):
    new_shape: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "new_shape", Kind.VECTOR, "i"),
    )


class SkipGramOptions(Table):
    ngram_size: int = 0
    max_skip_size: int = 0
    include_all_ngrams: bool = False

    FIELDS = (
        Field(0, "ngram_size", Kind.SCALAR, "i"),
        Field(1, "max_skip_size", Kind.SCALAR, "i"),
        Field(2, "include_all_ngrams", Kind.SCALAR, "?"),
    )


class SpaceToDepthOptions(Table):
    block_size: int = 0

    FIELDS = (
        Field(0, "block_size", Kind.SCALAR, "i"),
    )


class CombinerType(OpenEnum):
    SUM = 0
    MEAN = 1
    SQRTN = 2


class EmbeddingLookupSparseOptions(Table):
    combiner: CombinerType = CombinerType.SUM

    FIELDS = (
        Field(0, "combiner", Kind.SCALAR, "b", CombinerType),
    )


class MulOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


class PadOptions(Table):
    FIELDS = ()


class GatherOptions(Table):
    axis: int = 0
    batch_dims: int = 0

    FIELDS = (
        Field(0, "axis", Kind.SCALAR, "i"),
        Field(1, "batch_dims", Kind.SCALAR, "i"),
    )


class BatchToSpaceNDOptions(Table):
    FIELDS = ()


class SpaceToBatchNDOptions(Table):
    FIELDS = ()


class TransposeOptions(Table):
    FIELDS = ()


class ReducerOptions(Table):
    keep_dims: bool = False

    FIELDS = (
        Field(0, "keep_dims", Kind.SCALAR, "?"),
    )


class SubOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    pot_scale_int16: bool = True

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "pot_scale_int16", Kind.SCALAR, "?"),
    )


class DivOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


class SqueezeOptions(Table):
    squeeze_dims: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "squeeze_dims", Kind.VECTOR, "i"),
    )


class SequenceRNNOptions(Table):
    time_major: bool = False
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "time_major", Kind.SCALAR, "?"),
        Field(1, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(2, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class StridedSliceOptions(Table):
    begin_mask: int = 0
    end_mask: int = 0
    ellipsis_mask: int = 0
    new_axis_mask: int = 0
    shrink_axis_mask: int = 0
    offset: bool = False

    FIELDS = (
        Field(0, "begin_mask", Kind.SCALAR, "i"),
        Field(1, "end_mask", Kind.SCALAR, "i"),
        Field(2, "ellipsis_mask", Kind.SCALAR, "i"),
        Field(3, "new_axis_mask", Kind.SCALAR, "i"),
        Field(4, "shrink_axis_mask", Kind.SCALAR, "i"),
        Field(5, "offset", Kind.SCALAR, "?"),
    )


class ExpOptions(Table):
    FIELDS = ()


class TopKV2Options(Table):
    FIELDS = ()


class SplitOptions(Table):
    num_splits: int = 0

    FIELDS = (
        Field(0, "num_splits", Kind.SCALAR, "i"),
    )


class LogSoftmaxOptions(Table):
    FIELDS = ()


class CastOptions(Table):
    in_data_type: TensorType = TensorType.FLOAT32
    out_data_type: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "in_data_type", Kind.SCALAR, "b", TensorType),
        Field(1, "out_data_type", Kind.SCALAR, "b", TensorType),
    )


class DequantizeOptions(Table):
    FIELDS = ()


class MaximumMinimumOptions(Table):
    FIELDS = ()


class ArgMaxOptions(Table):
    output_type: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "output_type", Kind.SCALAR, "b", TensorType),
    )


class LessOptions(Table):
    FIELDS = ()


class NegOptions(Table):
    FIELDS = ()


class PadV2Options(Table):
    FIELDS = ()


class GreaterOptions(Table):
    FIELDS = ()


class GreaterEqualOptions(Table):
    FIELDS = ()


class LessEqualOptions(Table):
    FIELDS = ()


class SelectOptions(Table):
    FIELDS = ()


class SliceOptions(Table):
    FIELDS = ()


class TransposeConvOptions(Table):
    padding: Padding = Padding.SAME
    stride_w: int = 0
    stride_h: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    quantized_bias_type: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "padding", Kind.SCALAR, "b", Padding),
        Field(1, "stride_w", Kind.SCALAR, "i"),
        Field(2, "stride_h", Kind.SCALAR, "i"),
        Field(3, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(4, "quantized_bias_type", Kind.SCALAR, "b", TensorType),
    )


class SparseToDenseOptions(Table):
    validate_indices: bool = False

    FIELDS = (
        Field(0, "validate_indices", Kind.SCALAR, "?"),
    )


class TileOptions(Table):
    FIELDS = ()


class ExpandDimsOptions(Table):
    FIELDS = ()


class EqualOptions(Table):
    FIELDS = ()


class NotEqualOptions(Table):
    FIELDS = ()


class ShapeOptions(Table):
    out_type: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "out_type", Kind.SCALAR, "b", TensorType),
    )


class PowOptions(Table):
    FIELDS = ()


class ArgMinOptions(Table):
    output_type: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "output_type", Kind.SCALAR, "b", TensorType),
    )


class FakeQuantOptions(Table):
    min: float = 0.0
    max: float = 0.0
    num_bits: int = 0
    narrow_range: bool = False

    FIELDS = (
        Field(0, "min", Kind.SCALAR, "f"),
        Field(1, "max", Kind.SCALAR, "f"),
        Field(2, "num_bits", Kind.SCALAR, "i"),
        Field(3, "narrow_range", Kind.SCALAR, "?"),
    )


class PackOptions(Table):
    values_count: int = 0
    axis: int = 0

    FIELDS = (
        Field(0, "values_count", Kind.SCALAR, "i"),
        Field(1, "axis", Kind.SCALAR, "i"),
    )


class LogicalOrOptions(Table):
    FIELDS = ()


class OneHotOptions(Table):
    axis: int = 0

    FIELDS = (
        Field(0, "axis", Kind.SCALAR, "i"),
    )


class LogicalAndOptions(Table):
    FIELDS = ()


class LogicalNotOptions(Table):
    FIELDS = ()


class UnpackOptions(Table):
    num: int = 0
    axis: int = 0

    FIELDS = (
        Field(0, "num", Kind.SCALAR, "i"),
        Field(1, "axis", Kind.SCALAR, "i"),
    )


class FloorDivOptions(Table):
    FIELDS = ()


class SquareOptions(Table):
    FIELDS = ()


class ZerosLikeOptions(Table):
    FIELDS = ()


class FillOptions(Table):
    FIELDS = ()


class BidirectionalSequenceLSTMOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    merge_outputs: bool = False
    time_major: bool = True
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "cell_clip", Kind.SCALAR, "f"),
        Field(2, "proj_clip", Kind.SCALAR, "f"),
        Field(3, "merge_outputs", Kind.SCALAR, "?"),
        Field(4, "time_major", Kind.SCALAR, "?"),
        Field(5, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class BidirectionalSequenceRNNOptions(Table):
    time_major: bool = False
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    merge_outputs: bool = False
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "time_major", Kind.SCALAR, "?"),
        Field(1, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(2, "merge_outputs", Kind.SCALAR, "?"),
        Field(3, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class UnidirectionalSequenceLSTMOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    cell_clip: float = 0.0
    proj_clip: float = 0.0
    time_major: bool = False
    asymmetric_quantize_inputs: bool = False
    diagonal_recurrent_tensors: bool = False

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "cell_clip", Kind.SCALAR, "f"),
        Field(2, "proj_clip", Kind.SCALAR, "f"),
        Field(3, "time_major", Kind.SCALAR, "?"),
        Field(4, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
        Field(5, "diagonal_recurrent_tensors", Kind.SCALAR, "?"),
    )


class FloorModOptions(Table):
    FIELDS = ()


class RangeOptions(Table):
    FIELDS = ()


class ResizeNearestNeighborOptions(Table):
    align_corners: bool = False
    half_pixel_centers: bool = False

    FIELDS = (
        Field(0, "align_corners", Kind.SCALAR, "?"),
        Field(1, "half_pixel_centers", Kind.SCALAR, "?"),
    )


class LeakyReluOptions(Table):
    alpha: float = 0.0

    FIELDS = (
        Field(0, "alpha", Kind.SCALAR, "f"),
    )


class SquaredDifferenceOptions(Table):
    FIELDS = ()


class MirrorPadMode(OpenEnum):
    REFLECT = 0
    SYMMETRIC = 1


class MirrorPadOptions(Table):
    mode: MirrorPadMode = MirrorPadMode.REFLECT

    FIELDS = (
        Field(0, "mode", Kind.SCALAR, "b", MirrorPadMode),
    )


class AbsOptions(Table):
    FIELDS = ()


class SplitVOptions(Table):
    num_splits: int = 0

    FIELDS = (
        Field(0, "num_splits", Kind.SCALAR, "i"),
    )


class UniqueOptions(Table):
    idx_out_type: TensorType = TensorType.INT32

    FIELDS = (
        Field(0, "idx_out_type", Kind.SCALAR, "b", TensorType),
    )


class ReverseV2Options(Table):
    FIELDS = ()


class AddNOptions(Table):
    FIELDS = ()


class GatherNdOptions(Table):
    FIELDS = ()


class CosOptions(Table):
    FIELDS = ()


class WhereOptions(Table):
    FIELDS = ()


class RankOptions(Table):
    FIELDS = ()


class ReverseSequenceOptions(Table):
    seq_dim: int = 0
    batch_dim: int = 0

    FIELDS = (
        Field(0, "seq_dim", Kind.SCALAR, "i"),
        Field(1, "batch_dim", Kind.SCALAR, "i"),
    )


class MatrixDiagOptions(Table):
    FIELDS = ()


class QuantizeOptions(Table):
    FIELDS = ()


class MatrixSetDiagOptions(Table):
    FIELDS = ()


class HardSwishOptions(Table):
    FIELDS = ()


class IfOptions(Table):
    then_subgraph_index: int = 0
    else_subgraph_index: int = 0

    FIELDS = (
        Field(0, "then_subgraph_index", Kind.SCALAR, "i"),
        Field(1, "else_subgraph_index", Kind.SCALAR, "i"),
    )


class WhileOptions(Table):
    cond_subgraph_index: int = 0
    body_subgraph_index: int = 0

    FIELDS = (
        Field(0, "cond_subgraph_index", Kind.SCALAR, "i"),
        Field(1, "body_subgraph_index", Kind.SCALAR, "i"),
    )


class DepthToSpaceOptions(Table):
    block_size: int = 0

    FIELDS = (
        Field(0, "block_size", Kind.SCALAR, "i"),
    )


class NonMaxSuppressionV4Options(Table):
    FIELDS = ()


class NonMaxSuppressionV5Options(Table):
    FIELDS = ()


class ScatterNdOptions(Table):
    FIELDS = ()


class SelectV2Options(Table):
    FIELDS = ()


class DensifyOptions(Table):
    FIELDS = ()


class SegmentSumOptions(Table):
    FIELDS = ()


class BatchMatMulOptions(Table):
    adjoint_lhs: bool = False
    adjoint_rhs: bool = False
    asymmetric_quantize_inputs: bool = False

    FIELDS = (
        Field(0, "adjoint_lhs", Kind.SCALAR, "?"),
        Field(1, "adjoint_rhs", Kind.SCALAR, "?"),
        Field(2, "asymmetric_quantize_inputs", Kind.SCALAR, "?"),
    )


class CumsumOptions(Table):
    exclusive: bool = False
    reverse: bool = False

    FIELDS = (
        Field(0, "exclusive", Kind.SCALAR, "?"),
        Field(1, "reverse", Kind.SCALAR, "?"),
    )


class CallOnceOptions(Table):
    init_subgraph_index: int = 0

    FIELDS = (
        Field(0, "init_subgraph_index", Kind.SCALAR, "i"),
    )


class BroadcastToOptions(Table):
    FIELDS = ()


class Rfft2dOptions(Table):
    FIELDS = ()


class Conv3DOptions(Table):
    padding: Padding = Padding.SAME
    stride_d: int = 0
    stride_w: int = 0
    stride_h: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    dilation_d_factor: int = 1
    dilation_w_factor: int = 1
    dilation_h_factor: int = 1

    FIELDS = (
        Field(0, "padding", Kind.SCALAR, "b", Padding),
        Field(1, "stride_d", Kind.SCALAR, "i"),
        Field(2, "stride_w", Kind.SCALAR, "i"),
        Field(3, "stride_h", Kind.SCALAR, "i"),
        Field(4, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(5, "dilation_d_factor", Kind.SCALAR, "i"),
        Field(6, "dilation_w_factor", Kind.SCALAR, "i"),
        Field(7, "dilation_h_factor", Kind.SCALAR, "i"),
    )


class HashtableOptions(Table):
    table_id: int = 0
    key_dtype: TensorType = TensorType.FLOAT32
    value_dtype: TensorType = TensorType.FLOAT32

    FIELDS = (
        Field(0, "table_id", Kind.SCALAR, "i"),
        Field(1, "key_dtype", Kind.SCALAR, "b", TensorType),
        Field(2, "value_dtype", Kind.SCALAR, "b", TensorType),
    )


class HashtableFindOptions(Table):
    FIELDS = ()


class HashtableImportOptions(Table):
    FIELDS = ()


class HashtableSizeOptions(Table):
    FIELDS = ()


class VarHandleOptions(Table):
    container: str | None = None
    shared_name: str | None = None

    FIELDS = (
        Field(0, "container", Kind.STRING),
        Field(1, "shared_name", Kind.STRING),
    )


class ReadVariableOptions(Table):
    FIELDS = ()


class AssignVariableOptions(Table):
    FIELDS = ()


class RandomOptions(Table):
    seed: int = 0
    seed2: int = 0

    FIELDS = (
        Field(0, "seed", Kind.SCALAR, "q"),
        Field(1, "seed2", Kind.SCALAR, "q"),
    )


class BucketizeOptions(Table):
    boundaries: tuple[float, ...] | None = None

    FIELDS = (
        Field(0, "boundaries", Kind.VECTOR, "f"),
    )


class GeluOptions(Table):
    approximate: bool = False

    FIELDS = (
        Field(0, "approximate", Kind.SCALAR, "?"),
    )


class DynamicUpdateSliceOptions(Table):
    FIELDS = ()


class UnsortedSegmentProdOptions(Table):
    FIELDS = ()


class UnsortedSegmentMaxOptions(Table):
    FIELDS = ()


class UnsortedSegmentMinOptions(Table):
    FIELDS = ()


class UnsortedSegmentSumOptions(Table):
    FIELDS = ()


class ATan2Options(Table):
    FIELDS = ()


class SignOptions(Table):
    FIELDS = ()


class BitcastOptions(Table):
    FIELDS = ()


class BitwiseXorOptions(Table):
    FIELDS = ()


class RightShiftOptions(Table):
    FIELDS = ()


class AttentionOptions(Table):
    FIELDS = ()


class RunModelOptions(Table):
    location: str | None = None
    signature: str | None = None

    FIELDS = (
        Field(0, "location", Kind.STRING),
        Field(1, "signature", Kind.STRING),
    )


class RoPEMode(OpenEnum):
    GPT_NEOX = 0
    GPT_J = 1


class RoPEOptions(Table):
    mode: RoPEMode = RoPEMode.GPT_NEOX

    FIELDS = (
        Field(0, "mode", Kind.SCALAR, "i", RoPEMode),
    )


class RmsNormOptions(Table):
    epsilon: float = 0.0

    FIELDS = (
        Field(0, "epsilon", Kind.SCALAR, "f"),
    )


class GRUOptions(Table):
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE
    return_sequences: bool = False
    time_major: bool = False

    FIELDS = (
        Field(0, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
        Field(1, "return_sequences", Kind.SCALAR, "?"),
        Field(2, "time_major", Kind.SCALAR, "?"),
    )


class BCQGatherOptions(Table):
    input_hidden_size: int = 0
    axis: int = 0

    FIELDS = (
        Field(0, "input_hidden_size", Kind.SCALAR, "i"),
        Field(1, "axis", Kind.SCALAR, "i"),
    )


class BCQFullyConnectedOptions(Table):
    weights_hidden_size: int = 0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "weights_hidden_size", Kind.SCALAR, "i"),
        Field(1, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


class InstanceNormOptions(Table):
    epsilon: float = 0.0
    fused_activation_function: ActivationFunctionType = ActivationFunctionType.NONE

    FIELDS = (
        Field(0, "epsilon", Kind.SCALAR, "f"),
        Field(1, "fused_activation_function", Kind.SCALAR, "b", ActivationFunctionType),
    )


BuiltinOptions: dict[int, type[Table]] = {
    1: Conv2DOptions,
    2: DepthwiseConv2DOptions,
    3: ConcatEmbeddingsOptions,
    4: LSHProjectionOptions,
    5: Pool2DOptions,
    6: SVDFOptions,
    7: RNNOptions,
    8: FullyConnectedOptions,
    9: SoftmaxOptions,
    10: ConcatenationOptions,
    11: AddOptions,
    12: L2NormOptions,
    13: LocalResponseNormalizationOptions,
    14: LSTMOptions,
    15: ResizeBilinearOptions,
    16: CallOptions,
    17: ReshapeOptions,
    18: SkipGramOptions,
    19: SpaceToDepthOptions,
    20: EmbeddingLookupSparseOptions,
    21: MulOptions,
    22: PadOptions,
    23: GatherOptions,
    24: BatchToSpaceNDOptions,
    25: SpaceToBatchNDOptions,
    26: TransposeOptions,
    27: ReducerOptions,
    28: SubOptions,
    29: DivOptions,
    30: SqueezeOptions,
    31: SequenceRNNOptions,
    32: StridedSliceOptions,
    33: ExpOptions,
    34: TopKV2Options,
    35: SplitOptions,
    36: LogSoftmaxOptions,
    37: CastOptions,
    38: DequantizeOptions,
    39: MaximumMinimumOptions,
    40: ArgMaxOptions,
    41: LessOptions,
    42: NegOptions,
    43: PadV2Options,
    44: GreaterOptions,
    45: GreaterEqualOptions,
    46: LessEqualOptions,
    47: SelectOptions,
    48: SliceOptions,
    49: TransposeConvOptions,
    50: SparseToDenseOptions,
    51: TileOptions,
    52: ExpandDimsOptions,
    53: EqualOptions,
    54: NotEqualOptions,
    55: ShapeOptions,
    56: PowOptions,
    57: ArgMinOptions,
    58: FakeQuantOptions,
    59: PackOptions,
    60: LogicalOrOptions,
    61: OneHotOptions,
    62: LogicalAndOptions,
    63: LogicalNotOptions,
    64: UnpackOptions,
    65: FloorDivOptions,
    66: SquareOptions,
    67: ZerosLikeOptions,
    68: FillOptions,
    69: BidirectionalSequenceLSTMOptions,
    70: BidirectionalSequenceRNNOptions,
    71: UnidirectionalSequenceLSTMOptions,
    72: FloorModOptions,
    73: RangeOptions,
    74: ResizeNearestNeighborOptions,
    75: LeakyReluOptions,
    76: SquaredDifferenceOptions,
    77: MirrorPadOptions,
    78: AbsOptions,
    79: SplitVOptions,
    80: UniqueOptions,
    81: ReverseV2Options,
    82: AddNOptions,
    83: GatherNdOptions,
    84: CosOptions,
    85: WhereOptions,
    86: RankOptions,
    87: ReverseSequenceOptions,
    88: MatrixDiagOptions,
    89: QuantizeOptions,
    90: MatrixSetDiagOptions,
    91: HardSwishOptions,
    92: IfOptions,
    93: WhileOptions,
    94: DepthToSpaceOptions,
    95: NonMaxSuppressionV4Options,
    96: NonMaxSuppressionV5Options,
    97: ScatterNdOptions,
    98: SelectV2Options,
    99: DensifyOptions,
    100: SegmentSumOptions,
    101: BatchMatMulOptions,
    102: CumsumOptions,
    103: CallOnceOptions,
    104: BroadcastToOptions,
    105: Rfft2dOptions,
    106: Conv3DOptions,
    107: HashtableOptions,
    108: HashtableFindOptions,
    109: HashtableImportOptions,
    110: HashtableSizeOptions,
    111: VarHandleOptions,
    112: ReadVariableOptions,
    113: AssignVariableOptions,
    114: RandomOptions,
    115: BucketizeOptions,
    116: GeluOptions,
    117: DynamicUpdateSliceOptions,
    118: UnsortedSegmentProdOptions,
    119: UnsortedSegmentMaxOptions,
    120: UnsortedSegmentMinOptions,
    121: UnsortedSegmentSumOptions,
    122: ATan2Options,
    123: SignOptions,
    124: BitcastOptions,
    125: BitwiseXorOptions,
    126: RightShiftOptions,
    247: AttentionOptions,
    248: RunModelOptions,
    249: RoPEOptions,
    250: RmsNormOptions,
    251: GRUOptions,
    252: BCQGatherOptions,
    253: BCQFullyConnectedOptions,
    254: InstanceNormOptions,
}


class StablehloConcatenateOptions(Table):
    dimension: int = 0

    FIELDS = (
        Field(0, "dimension", Kind.SCALAR, "q"),
    )


class StablehloBroadcastInDimOptions(Table):
    broadcast_dimensions: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "broadcast_dimensions", Kind.VECTOR, "q"),
    )


class StablehloSliceOptions(Table):
    start_indices: tuple[int, ...] | None = None
    limit_indices: tuple[int, ...] | None = None
    strides: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "start_indices", Kind.VECTOR, "q"),
        Field(1, "limit_indices", Kind.VECTOR, "q"),
        Field(2, "strides", Kind.VECTOR, "q"),
    )


class StablehloPrecisionConfig(OpenEnum):
    DEFAULT = 0
    HIGH = 1
    HIGHEST = 2


class StablehloConvolutionOptions(Table):
    window_strides: tuple[int, ...] | None = None
    padding: tuple[int, ...] | None = None
    lhs_dilation: tuple[int, ...] | None = None
    rhs_dilation: tuple[int, ...] | None = None
    window_reversal: tuple[bool, ...] | None = None
    input_batch_dimension: int = 0
    input_feature_dimension: int = 0
    input_spatial_dimensions: tuple[int, ...] | None = None
    kernel_input_feature_dimension: int = 0
    kernel_output_feature_dimension: int = 0
    kernel_spatial_dimensions: tuple[int, ...] | None = None
    output_batch_dimension: int = 0
    output_feature_dimension: int = 0
    output_spatial_dimensions: tuple[int, ...] | None = None
    feature_group_count: int = 0
    batch_group_count: int = 0
    precision_config: tuple[StablehloPrecisionConfig, ...] | None = None

    FIELDS = (
        Field(0, "window_strides", Kind.VECTOR, "q"),
        Field(1, "padding", Kind.VECTOR, "q"),
        Field(2, "lhs_dilation", Kind.VECTOR, "q"),
        Field(3, "rhs_dilation", Kind.VECTOR, "q"),
        Field(4, "window_reversal", Kind.VECTOR, "?"),
        Field(5, "input_batch_dimension", Kind.SCALAR, "q"),
        Field(6, "input_feature_dimension", Kind.SCALAR, "q"),
        Field(7, "input_spatial_dimensions", Kind.VECTOR, "q"),
        Field(8, "kernel_input_feature_dimension", Kind.SCALAR, "q"),
        Field(9, "kernel_output_feature_dimension", Kind.SCALAR, "q"),
        Field(10, "kernel_spatial_dimensions", Kind.VECTOR, "q"),
        Field(11, "output_batch_dimension", Kind.SCALAR, "q"),
        Field(12, "output_feature_dimension", Kind.SCALAR, "q"),
        Field(13, "output_spatial_dimensions", Kind.VECTOR, "q"),
        Field(14, "feature_group_count", Kind.SCALAR, "q"),
        Field(15, "batch_group_count", Kind.SCALAR, "q"),
        Field(16, "precision_config", Kind.VECTOR, "I", StablehloPrecisionConfig),
    )


class StablehloCustomCallOptions(Table):
    call_target_name: str | None = None
    has_side_effect: bool = False
    backend_config: str | None = None
    api_version: int = 0
    called_computations: tuple[int, ...] | None = None
    custom_attributes: bytes | None = None

    FIELDS = (
        Field(0, "call_target_name", Kind.STRING),
        Field(1, "has_side_effect", Kind.SCALAR, "?"),
        Field(2, "backend_config", Kind.STRING),
        Field(3, "api_version", Kind.SCALAR, "i"),
        Field(4, "called_computations", Kind.VECTOR, "i"),
        Field(5, "custom_attributes", Kind.BYTES, "B"),
    )


class StablehloReduceOptions(Table):
    dimensions: tuple[int, ...] | None = None
    body_subgraph_index: int = 0

    FIELDS = (
        Field(0, "dimensions", Kind.VECTOR, "q"),
        Field(1, "body_subgraph_index", Kind.SCALAR, "i"),
    )


class StablehloScatterOptions(Table):
    indices_are_sorted: bool = False
    update_window_dims: tuple[int, ...] | None = None
    inserted_window_dims: tuple[int, ...] | None = None
    scatter_dims_to_operand_dims: tuple[int, ...] | None = None
    index_vector_dim: int = 0
    unique_indices: bool = False
    update_computation_subgraph_index: int = 0

    FIELDS = (
        Field(0, "indices_are_sorted", Kind.SCALAR, "?"),
        Field(1, "update_window_dims", Kind.VECTOR, "q"),
        Field(2, "inserted_window_dims", Kind.VECTOR, "q"),
        Field(3, "scatter_dims_to_operand_dims", Kind.VECTOR, "q"),
        Field(4, "index_vector_dim", Kind.SCALAR, "q"),
        Field(5, "unique_indices", Kind.SCALAR, "?"),
        Field(6, "update_computation_subgraph_index", Kind.SCALAR, "i"),
    )


class StablehloComparisonDirection(OpenEnum):
    STABLEHLO_COMPARISON_DIRECTION_EQ = 0
    STABLEHLO_COMPARISON_DIRECTION_NE = 1
    STABLEHLO_COMPARISON_DIRECTION_GE = 2
    STABLEHLO_COMPARISON_DIRECTION_GT = 3
    STABLEHLO_COMPARISON_DIRECTION_LE = 4
    STABLEHLO_COMPARISON_DIRECTION_LT = 5


class StablehloComparisonType(OpenEnum):
    STABLEHLO_COMPARISON_TYPE_NOTYPE = 0
    STABLEHLO_COMPARISON_TYPE_FLOAT = 1
    STABLEHLO_COMPARISON_TYPE_FLOAT_TOTAL_ORDER = 2
    STABLEHLO_COMPARISON_TYPE_SIGNED = 3
    STABLEHLO_COMPARISON_TYPE_UNSIGNED = 4


class StablehloCompareOptions(Table):
    comparison_direction: StablehloComparisonDirection = StablehloComparisonDirection.STABLEHLO_COMPARISON_DIRECTION_EQ
    compare_type: StablehloComparisonType = StablehloComparisonType.STABLEHLO_COMPARISON_TYPE_NOTYPE

    FIELDS = (
        Field(0, "comparison_direction", Kind.SCALAR, "I", StablehloComparisonDirection),
        Field(1, "compare_type", Kind.SCALAR, "I", StablehloComparisonType),
    )


class StablehloDynamicSliceOptions(Table):
    slice_sizes: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "slice_sizes", Kind.VECTOR, "q"),
    )


class StablehloPadOptions(Table):
    edge_padding_low: tuple[int, ...] | None = None
    edge_padding_high: tuple[int, ...] | None = None
    interior_padding: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "edge_padding_low", Kind.VECTOR, "q"),
        Field(1, "edge_padding_high", Kind.VECTOR, "q"),
        Field(2, "interior_padding", Kind.VECTOR, "q"),
    )


class StablehloIotaOptions(Table):
    iota_dimension: int = 0

    FIELDS = (
        Field(0, "iota_dimension", Kind.SCALAR, "q"),
    )


class StablehloDotGeneralOptions(Table):
    lhs_batching_dimensions: tuple[int, ...] | None = None
    rhs_batching_dimensions: tuple[int, ...] | None = None
    lhs_contracting_dimensions: tuple[int, ...] | None = None
    rhs_contracting_dimensions: tuple[int, ...] | None = None
    precision_config: tuple[StablehloPrecisionConfig, ...] | None = None

    FIELDS = (
        Field(0, "lhs_batching_dimensions", Kind.VECTOR, "q"),
        Field(1, "rhs_batching_dimensions", Kind.VECTOR, "q"),
        Field(2, "lhs_contracting_dimensions", Kind.VECTOR, "q"),
        Field(3, "rhs_contracting_dimensions", Kind.VECTOR, "q"),
        Field(4, "precision_config", Kind.VECTOR, "I", StablehloPrecisionConfig),
    )


class StablehloReduceWindowOptions(Table):
    window_dimensions: tuple[int, ...] | None = None
    window_strides: tuple[int, ...] | None = None
    base_dilations: tuple[int, ...] | None = None
    window_dilations: tuple[int, ...] | None = None
    padding: tuple[int, ...] | None = None
    body_subgraph_index: int = 0

    FIELDS = (
        Field(0, "window_dimensions", Kind.VECTOR, "q"),
        Field(1, "window_strides", Kind.VECTOR, "q"),
        Field(2, "base_dilations", Kind.VECTOR, "q"),
        Field(3, "window_dilations", Kind.VECTOR, "q"),
        Field(4, "padding", Kind.VECTOR, "q"),
        Field(5, "body_subgraph_index", Kind.SCALAR, "i"),
    )


class StablehloSortOptions(Table):
    dimension: int = 0
    is_stable: bool = False
    comparator_subgraph_index: int = 0

    FIELDS = (
        Field(0, "dimension", Kind.SCALAR, "q"),
        Field(1, "is_stable", Kind.SCALAR, "?"),
        Field(2, "comparator_subgraph_index", Kind.SCALAR, "i"),
    )


class StablehloWhileOptions(Table):
    cond_subgraph_index: int = 0
    body_subgraph_index: int = 0

    FIELDS = (
        Field(0, "cond_subgraph_index", Kind.SCALAR, "i"),
        Field(1, "body_subgraph_index", Kind.SCALAR, "i"),
    )


class StablehloGatherOptions(Table):
    offset_dims: tuple[int, ...] | None = None
    collapsed_slice_dims: tuple[int, ...] | None = None
    start_index_map: tuple[int, ...] | None = None
    index_vector_dim: int = 0
    slice_sizes: tuple[int, ...] | None = None
    indices_are_sorted: bool = False

    FIELDS = (
        Field(0, "offset_dims", Kind.VECTOR, "q"),
        Field(1, "collapsed_slice_dims", Kind.VECTOR, "q"),
        Field(2, "start_index_map", Kind.VECTOR, "q"),
        Field(3, "index_vector_dim", Kind.SCALAR, "q"),
        Field(4, "slice_sizes", Kind.VECTOR, "q"),
        Field(5, "indices_are_sorted", Kind.SCALAR, "?"),
    )


class StablehloTransposeOptions(Table):
    permutation: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "permutation", Kind.VECTOR, "q"),
    )


class DilateOptions(Table):
    FIELDS = ()


class RngAlgorithm(OpenEnum):
    DEFAULT = 0
    PHILOX = 1
    THREEFRY = 2


class StablehloRngBitGeneratorOptions(Table):
    algorithm: RngAlgorithm = RngAlgorithm.DEFAULT

    FIELDS = (
        Field(0, "algorithm", Kind.SCALAR, "b", RngAlgorithm),
    )


class ReduceWindowFunction(OpenEnum):
    UNSUPPORTED = 0
    ADD = 1
    MUL = 2
    MINIMUM = 3
    MAXIMUM = 4
    ALL = 5
    ANY = 6


class ReduceWindowOptions(Table):
    reduce_function: ReduceWindowFunction = ReduceWindowFunction.UNSUPPORTED

    FIELDS = (
        Field(0, "reduce_function", Kind.SCALAR, "i", ReduceWindowFunction),
    )


class CustomOptionsFormat(OpenEnum):
    FLEXBUFFERS = 0


class StableHLOCompositeOptions(Table):
    name: str | None = None
    decomposition_subgraph_index: int = 0
    composite_attributes: bytes | None = None
    composite_attributes_format: CustomOptionsFormat = CustomOptionsFormat.FLEXBUFFERS
    version: int = 0

    FIELDS = (
        Field(0, "name", Kind.STRING),
        Field(1, "decomposition_subgraph_index", Kind.SCALAR, "i"),
        Field(2, "composite_attributes", Kind.BYTES, "B"),
        Field(3, "composite_attributes_format", Kind.SCALAR, "b", CustomOptionsFormat),
        Field(4, "version", Kind.SCALAR, "i"),
    )


class StablehloShiftLeftOptions(Table):
    FIELDS = ()


class StablehloCaseOptions(Table):
    branch_subgraph_indices: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "branch_subgraph_indices", Kind.VECTOR, "i"),
    )


BuiltinOptions2: dict[int, type[Table]] = {
    1: StablehloConcatenateOptions,
    2: StablehloBroadcastInDimOptions,
    3: StablehloSliceOptions,
    4: StablehloConvolutionOptions,
    5: StablehloCustomCallOptions,
    6: StablehloReduceOptions,
    7: StablehloScatterOptions,
    8: StablehloCompareOptions,
    9: StablehloDynamicSliceOptions,
    10: StablehloPadOptions,
    11: StablehloIotaOptions,
    12: StablehloDotGeneralOptions,
    13: StablehloReduceWindowOptions,
    14: StablehloSortOptions,
    15: StablehloWhileOptions,
    16: StablehloGatherOptions,
    17: StablehloTransposeOptions,
    18: DilateOptions,
    19: StablehloRngBitGeneratorOptions,
    20: ReduceWindowOptions,
    21: StableHLOCompositeOptions,
    22: StablehloShiftLeftOptions,
    23: StablehloCaseOptions,
}


class CompressionType(OpenEnum):
    NONE = 0
    HUFFMAN = 1


class DataFormat(OpenEnum):
    CHANNELS_LAST = 0
    CHANNELS_FIRST = 1


class DimensionType(OpenEnum):
    DENSE = 0
    SPARSE_CSR = 1


class CustomQuantization(Table):
    custom: bytes | None = None

    FIELDS = (
        Field(0, "custom", Kind.BYTES, "B", align=16),
    )


class MXQuantization(Table):
    axis: int = 0

    FIELDS = (
        Field(0, "axis", Kind.SCALAR, "i"),
    )


class BlockwiseQuantization(Table):
    scales: int = 0
    zero_points: int = 0
    block_size: int = 0
    block_shape: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "scales", Kind.SCALAR, "i"),
        Field(1, "zero_points", Kind.SCALAR, "i"),
        Field(2, "block_size", Kind.SCALAR, "i"),
        Field(3, "block_shape", Kind.VECTOR, "i"),
    )


class MultiAxisQuantization(Table):
    scales: int = 0
    zero_points: int = 0
    block_size: int = 0
    quantized_dimensions: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "scales", Kind.SCALAR, "i"),
        Field(1, "zero_points", Kind.SCALAR, "i"),
        Field(2, "block_size", Kind.SCALAR, "i"),
        Field(3, "quantized_dimensions", Kind.VECTOR, "i"),
    )


QuantizationDetails: dict[int, type[Table]] = {
    1: CustomQuantization,
    2: MXQuantization,
    3: BlockwiseQuantization,
    4: MultiAxisQuantization,
}


class Int32Vector(Table):
    values: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "values", Kind.VECTOR, "i"),
    )


class Uint16Vector(Table):
    values: tuple[int, ...] | None = None

    FIELDS = (
        Field(0, "values", Kind.VECTOR, "H", align=4),
    )


class Uint8Vector(Table):
    values: bytes | None = None

    FIELDS = (
        Field(0, "values", Kind.BYTES, "B", align=4),
    )


SparseIndexVector: dict[int, type[Table]] = {
    1: Int32Vector,
    2: Uint16Vector,
    3: Uint8Vector,
}


class Buffer(Table):
    data: bytes | None = None
    offset: int = 0
    size: int = 0

    FIELDS = (
        Field(0, "data", Kind.BYTES, "B", align=16),
        Field(1, "offset", Kind.SCALAR, "Q"),
        Field(2, "size", Kind.SCALAR, "Q"),
    )


class DimensionMetadata(Table):
    format: DimensionType = DimensionType.DENSE
    dense_size: int = 0
    array_segments: Table | None = None
    array_indices: Table | None = None

    FIELDS = (
        Field(0, "format", Kind.SCALAR, "b", DimensionType),
        Field(1, "dense_size", Kind.SCALAR, "i"),
        Field(3, "array_segments", Kind.UNION, members=SparseIndexVector),
        Field(5, "array_indices", Kind.UNION, members=SparseIndexVector),
    )


class ExternalBuffer(Table):
    id: int = 0
    group: int = 0
    offset: int = 0
    length: int = 0
    packing: str | None = None

    FIELDS = (
        Field(0, "id", Kind.SCALAR, "I"),
        Field(1, "group", Kind.SCALAR, "I"),
        Field(2, "offset", Kind.SCALAR, "Q"),
        Field(3, "length", Kind.SCALAR, "Q"),
        Field(4, "packing", Kind.STRING),
    )


class ExternalBufferGroup(Table):
    name: str | None = None

    FIELDS = (
        Field(0, "name", Kind.STRING),
    )


class Metadata(Table):
    name: str | None = None
    buffer: int = 0

    FIELDS = (
        Field(0, "name", Kind.STRING),
        Field(1, "buffer", Kind.SCALAR, "I"),
    )


class OperatorCode(Table):
    deprecated_builtin_code: int = 0
    custom_code: str | None = None
    version: int = 1
    builtin_code: BuiltinOperator = BuiltinOperator.ADD

    FIELDS = (
        Field(0, "deprecated_builtin_code", Kind.SCALAR, "b"),
        Field(1, "custom_code", Kind.STRING),
        Field(2, "version", Kind.SCALAR, "i"),
        Field(3, "builtin_code", Kind.SCALAR, "i", BuiltinOperator),
    )


class QuantizationParameters(Table):
    min: tuple[float, ...] | None = None
    max: tuple[float, ...] | None = None
    scale: tuple[float, ...] | None = None
    zero_point: tuple[int, ...] | None = None
    details: Table | None = None
    quantized_dimension: int = 0

    FIELDS = (
        Field(0, "min", Kind.VECTOR, "f"),
        Field(1, "max", Kind.VECTOR, "f"),
        Field(2, "scale", Kind.VECTOR, "f"),
        Field(3, "zero_point", Kind.VECTOR, "q"),
        Field(5, "details", Kind.UNION, members=QuantizationDetails),
        Field(6, "quantized_dimension", Kind.SCALAR, "i"),
    )


class SparsityParameters(Table):
    traversal_order: tuple[int, ...] | None = None
    block_map: tuple[int, ...] | None = None
    dim_metadata: tuple[DimensionMetadata, ...] | None = None

    FIELDS = (
        Field(0, "traversal_order", Kind.VECTOR, "i"),
        Field(1, "block_map", Kind.VECTOR, "i"),
        Field(2, "dim_metadata", Kind.TABLES, table=DimensionMetadata),
    )


class VariantSubType(Table):
    shape: tuple[int, ...] | None = None
    type: TensorType = TensorType.FLOAT32
    has_rank: bool = False

    FIELDS = (
        Field(0, "shape", Kind.VECTOR, "i"),
        Field(1, "type", Kind.SCALAR, "b", TensorType),
        Field(2, "has_rank", Kind.SCALAR, "?"),
    )


class Tensor(Table):
    shape: tuple[int, ...] | None = None
    type: TensorType = TensorType.FLOAT32
    buffer: int = 0
    name: str | None = None
    quantization: QuantizationParameters | None = None
    is_variable: bool = False
    sparsity: SparsityParameters | None = None
    shape_signature: tuple[int, ...] | None = None
    has_rank: bool = False
    variant_tensors: tuple[VariantSubType, ...] | None = None
    compression_type: CompressionType = CompressionType.NONE
    external_buffer: int = 0

    FIELDS = (
        Field(0, "shape", Kind.VECTOR, "i"),
        Field(1, "type", Kind.SCALAR, "b", TensorType),
        Field(2, "buffer", Kind.SCALAR, "I"),
        Field(3, "name", Kind.STRING),
        Field(4, "quantization", Kind.TABLE, table=QuantizationParameters),
        Field(5, "is_variable", Kind.SCALAR, "?"),
        Field(6, "sparsity", Kind.TABLE, table=SparsityParameters),
        Field(7, "shape_signature", Kind.VECTOR, "i"),
        Field(8, "has_rank", Kind.SCALAR, "?"),
        Field(9, "variant_tensors", Kind.TABLES, table=VariantSubType),
        Field(10, "compression_type", Kind.SCALAR, "b", CompressionType),
        Field(11, "external_buffer", Kind.SCALAR, "I"),
    )


class Operator(Table):
    opcode_index: int = 0
    inputs: tuple[int, ...] | None = None
    outputs: tuple[int, ...] | None = None
    builtin_options: Table | None = None
    custom_options: bytes | None = None
    custom_options_format: CustomOptionsFormat = CustomOptionsFormat.FLEXBUFFERS
    mutating_variable_inputs: tuple[bool, ...] | None = None
    intermediates: tuple[int, ...] | None = None
    large_custom_options_offset: int = 0
    large_custom_options_size: int = 0
    builtin_options_2: Table | None = None
    debug_metadata_index: int = -1

    FIELDS = (
        Field(0, "opcode_index", Kind.SCALAR, "I"),
        Field(1, "inputs", Kind.VECTOR, "i"),
        Field(2, "outputs", Kind.VECTOR, "i"),
        Field(4, "builtin_options", Kind.UNION, members=BuiltinOptions),
        Field(5, "custom_options", Kind.BYTES, "B"),
        Field(6, "custom_options_format", Kind.SCALAR, "b", CustomOptionsFormat),
        Field(7, "mutating_variable_inputs", Kind.VECTOR, "?"),
        Field(8, "intermediates", Kind.VECTOR, "i"),
        Field(9, "large_custom_options_offset", Kind.SCALAR, "Q"),
        Field(10, "large_custom_options_size", Kind.SCALAR, "Q"),
        Field(12, "builtin_options_2", Kind.UNION, members=BuiltinOptions2),
        Field(13, "debug_metadata_index", Kind.SCALAR, "i"),
    )


class SubGraph(Table):
    tensors: tuple[Tensor, ...] | None = None
    inputs: tuple[int, ...] | None = None
    outputs: tuple[int, ...] | None = None
    operators: tuple[Operator, ...] | None = None
    name: str | None = None
    deprecated_data_format: DataFormat = DataFormat.CHANNELS_LAST
    debug_metadata_index: int = -1

    FIELDS = (
        Field(0, "tensors", Kind.TABLES, table=Tensor),
        Field(1, "inputs", Kind.VECTOR, "i"),
        Field(2, "outputs", Kind.VECTOR, "i"),
        Field(3, "operators", Kind.TABLES, table=Operator),
        Field(4, "name", Kind.STRING),
        Field(5, "deprecated_data_format", Kind.SCALAR, "b", DataFormat),
        Field(6, "debug_metadata_index", Kind.SCALAR, "i"),
    )


class TensorMap(Table):
    name: str | None = None
    tensor_index: int = 0

    FIELDS = (
        Field(0, "name", Kind.STRING),
        Field(1, "tensor_index", Kind.SCALAR, "I"),
    )


class SignatureDef(Table):
    inputs: tuple[TensorMap, ...] | None = None
    outputs: tuple[TensorMap, ...] | None = None
    signature_key: str | None = None
    deprecated_tag: str | None = None
    subgraph_index: int = 0

    FIELDS = (
        Field(0, "inputs", Kind.TABLES, table=TensorMap),
        Field(1, "outputs", Kind.TABLES, table=TensorMap),
        Field(2, "signature_key", Kind.STRING),
        Field(3, "deprecated_tag", Kind.STRING),
        Field(4, "subgraph_index", Kind.SCALAR, "I"),
    )


class Model(Table):
    version: int = 0
    operator_codes: tuple[OperatorCode, ...] | None = None
    subgraphs: tuple[SubGraph, ...] | None = None
    description: str | None = None
    buffers: tuple[Buffer, ...] | None = None
    metadata_buffer: tuple[int, ...] | None = None
    metadata: tuple[Metadata, ...] | None = None
    signature_defs: tuple[SignatureDef, ...] | None = None
    external_buffer_groups: tuple[ExternalBufferGroup, ...] | None = None
    external_buffers: tuple[ExternalBuffer, ...] | None = None

    FIELDS = (
        Field(0, "version", Kind.SCALAR, "I"),
        Field(1, "operator_codes", Kind.TABLES, table=OperatorCode),
        Field(2, "subgraphs", Kind.TABLES, table=SubGraph),
        Field(3, "description", Kind.STRING),
        Field(4, "buffers", Kind.TABLES, table=Buffer),
        Field(5, "metadata_buffer", Kind.VECTOR, "i"),
        Field(6, "metadata", Kind.TABLES, table=Metadata),
        Field(7, "signature_defs", Kind.TABLES, table=SignatureDef),
        Field(8, "external_buffer_groups", Kind.TABLES, table=ExternalBufferGroup),
        Field(9, "external_buffers", Kind.TABLES, table=ExternalBuffer),
    )
