"""The pydantic base class of all config file tables."""

from pydantic import BaseModel, ConfigDict, ValidatorFunctionWrapHandler, field_validator


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False, defer_build=True)

    @field_validator("*", mode="wrap")
    @classmethod
    def _reject_boolean_number(cls, value: object, handler: ValidatorFunctionWrapHandler) -> object:
        """Reject a boolean for a numeric key, which pydantic would convert to 0 or 1."""
        result = handler(value)
        if isinstance(value, bool) and type(result) in (int, float):
            raise ValueError("must be a number, not a boolean")
        return result
