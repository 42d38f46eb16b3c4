import subprocess
import sys

from tests.extras import needs

# A process of its own, since the engine's tests must be the first to import Triton.
CALL_WITH_TRITON = """
from triton.errors import TritonError
from lightning_uq.runtime.processes.worker import Worker

worker = Worker({})
worker.start(TritonError, "called")
print(worker.result())
worker.close(graceful=True)
"""


@needs("triton")
def test_a_worker_that_imported_triton_ends_without_a_report_of_leaks():
    done = subprocess.run([sys.executable, "-c", CALL_WITH_TRITON], capture_output=True, text=True)
    assert (done.stdout, done.stderr) == ("called\n", "")
