"""The stated limits. Input past one is refused before any work is done."""

MAX_SITES = 1000
MAX_ARMS = 6
MAX_COVARIATES = 1000
MAX_SUBGROUPS = MAX_CRITERIA = 200
MAX_LEVELS = 100
MAX_ENCODED_COLUMNS = 1200  # categorical covariates count one less than their levels
MAX_PRIVATE_COVARIATES, MAX_PRIVATE_COLUMNS = 200, 400  # whose features add up without rounding
MAX_CODES = 20_000  # that are common at some site; a table may have any number of rare ones
MAX_FREQUENCIES = 2048
MAX_LATENT_DIM = 16
MAX_ANALYSES = MAX_BENCHMARKS = 20
MAX_SECONDARY, MAX_NEGATIVE_CONTROLS = 20, 100

MAX_NAME_LENGTH = 200  # characters in the name of a study, site, column or level
MAX_SETTINGS_BYTES = 2**20  # a study, mapping or policy file
MAX_FILE_BYTES = 16 * 2**30
MAX_FILE_ROWS = 50_000_000
MAX_FILE_COLUMNS = 20_000
MAX_LINE_LENGTH = 2**21  # characters
MAX_WORKBOOK_BYTES = 2**30  # unpacked; a workbook is read whole
MAX_WORKBOOK_CELLS = 30_000_000
MAX_MAGNITUDE = 1e15  # leaves room for sums of squares in float32
