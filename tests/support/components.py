"""Where scripts/components/*.sh put the programs, models and projects that the tests need."""

import os
from pathlib import Path

COMPONENTS = Path(os.environ.get("SHADOW_TEST_COMPONENTS") or Path.home() / ".cache/shadow-agent-tests")
