"""The limits of the wire and of the services. What is past one is refused before it is stored."""

FRAME_BYTES = 2**20
MAX_MESSAGE_BYTES = 2**28  # to a site; a reply may only be as large as its request implies
MAX_FINDINGS_BYTES = 2**30  # to an analyst
MAX_PLAN_BYTES = 2**20
MAX_NOTE_BYTES = 2**16  # from a site, beyond the numbers that it was asked for
MAX_CONTEXT_BYTES = 2**29  # held by a site for one run
MAX_CONTEXTS = 2**14  # the same, by number
MAX_DEPTH = 32  # of records within records
MAX_ARRAYS = 256  # in one record
MAX_AXES = 8

MAX_OPEN_RUNS = 64  # waiting or running at one coordinator
MAX_CALLS = 32  # at once, by one member
