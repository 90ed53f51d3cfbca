"""Keeps the environment's secrets out of the record and the logs.

No variable is ever recorded, but an error message or an interpolated setting can quote one.
"""

import os
import re

SECRET_NAME = re.compile(r"TOKEN|SECRET|PASSW(OR)?D|CREDENTIAL|(API|ACCESS|PRIVATE)_?KEY|_KEY$")
# Anything shorter is a switch, as in TOKENIZERS_PARALLELISM=false, or would match by accident.
MIN_LENGTH = 8


def redact(text: str) -> str:
    for name, value in os.environ.items():
        if len(value) >= MIN_LENGTH and not value.isdigit() and SECRET_NAME.search(name.upper()):
            text = text.replace(value, f"[{name}]")
    return text
