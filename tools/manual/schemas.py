"""Writes the JSON Schemas of the MQTT payloads: python -m tools.manual.schemas"""

import json
from pathlib import Path

from pydantic import TypeAdapter

from motord.messages.events import PlantEvent
from motord.messages.payloads import (
    OPTIONAL_CONDITION_KEYS,
    MotorAlarm,
    MotorCommand,
    MotorCondition,
    NodeStatus,
)
from motord.messages.verdict import Verdict

OUTPUT_DIRECTORY = Path(__file__).parents[2] / "docs" / "schemas"
PAYLOADS = {
    "verdict": Verdict,
    "condition": MotorCondition,
    "alarm": MotorAlarm,
    "event": PlantEvent,
    "status": NodeStatus,
    "command": MotorCommand,
}


def build_schema(name):
    """Return the JSON Schema of the MQTT payload `name`."""
    result = TypeAdapter(PAYLOADS[name]).json_schema()
    if name != "command":
        # Published payloads contain every key, including fields that have a default.
        for definition in result, *result.get("$defs", {}).values():
            definition["required"] = list(definition["properties"])
    if name == "condition":
        result["required"] = [
            key for key in result["required"] if key not in OPTIONAL_CONDITION_KEYS
        ]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **result}


if __name__ == "__main__":
    OUTPUT_DIRECTORY.mkdir(exist_ok=True)
    for name in PAYLOADS:
        (OUTPUT_DIRECTORY / f"{name}.json").write_text(
            json.dumps(build_schema(name), indent=1) + "\n"
        )
