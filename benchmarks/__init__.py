"""toolrail's benchmarks. `python -m benchmarks --help` lists them."""

import os
import sys

# Set on import, so that every child process has them too. Nothing here may leave the machine.
os.environ.update(
    ANTHROPIC_API_KEY="fake",
    ANTHROPIC_BASE_URL="http://127.0.0.1:9",
    DO_NOT_TRACK="1",
    LANGSMITH_TRACING="false",
    LANGSMITH_TRACING_V2="false",
    PYDANTIC_AI_NO_BANNER="1",
    PYDANTIC_AI_NO_VERSION_CHECK="1",
)

# Start-up is measured as after an install, with modules compiled once.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False
