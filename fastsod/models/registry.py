"""The register of model families and their presets."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

from fastsod.models.network import ModelConfig, Network


class Family(NamedTuple):
    config_class: type[ModelConfig]
    build: Callable[..., Network]  # from a config, and whether the backbone is pretrained


FAMILIES: dict[str, Family] = {}  # by `ModelConfig.architecture`
PRESETS: dict[str, ModelConfig] = {}  # by the name that --model takes


def register_family[Registered: type[Network]](
    presets: Mapping[str, ModelConfig],
) -> Callable[[Registered], Registered]:
    """Decorates a `Network`, which these presets' architectures then stand for."""

    def register(network: Registered) -> Registered:
        for name, config in presets.items():
            FAMILIES[config.architecture] = Family(type(config), network)
            PRESETS[name] = config
        return network

    return register
