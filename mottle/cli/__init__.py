"""One module per command: parse, call the library, print."""

import time

LAUNCHED = time.perf_counter()  # before torch is imported, which users also wait for
