VERSION = ""
TABLE = ""
