"""What an ACP agent lets a session choose, such as its model."""

import msgspec

from .._driver.driver import Json
from . import wire

#: The categories of config option that hold the model and the effort.
MODEL, EFFORT = "model", "thought_level"


class Settings:
    """Agents give these as config options, or in the older form of a list of models."""

    def __init__(self) -> None:
        #: The config options, by category.
        self.options: dict[str, wire.ConfigOption] = {}
        self._models: list[str] | None = None

    def take(self, message: Json) -> str | None:
        """Note what a response or an update says. Returns the current model, if it names that."""
        state, current = msgspec.convert(message, wire.SessionState), None
        if state.models:
            self._models = [each.model_id for each in state.models.available_models]
            current = state.models.current_model_id
        if state.config_options:
            self.options = {each.category or each.id: each for each in state.config_options}
            if MODEL in self.options and isinstance(value := self.options[MODEL].current_value, str):
                current = value
        return current

    def choices(self, category: str) -> list[str]:
        listed = self.options[category].options if category in self.options else []
        return [each.value for entry in listed for each in entry.options or [entry] if each.value is not None]

    def models(self) -> list[str] | None:
        return self.choices(MODEL) if MODEL in self.options else self._models
