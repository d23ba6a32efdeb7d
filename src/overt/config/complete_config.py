"""A generation config for transformers that takes no setting from the model. Imports it."""

from typing import Any

import transformers

from overt.settings.generation_rules import SPECIAL_TOKEN_SETTINGS


class CompleteConfig(transformers.GenerationConfig):
    """`generate` fills each None from the model's config, but for many settings only None is off.

    This class takes nothing from there but the special token ids that it does not name itself.
    """

    def update(
        self, defaults_only: bool = False, allow_custom_entries: bool = False, **kwargs: Any
    ) -> Any:
        if defaults_only:
            ids = {name: kwargs[name] for name in SPECIAL_TOKEN_SETTINGS if name in kwargs}
            kwargs = self._get_default_generation_params() | ids
        return super().update(defaults_only, allow_custom_entries, **kwargs)  # type: ignore[no-untyped-call]
