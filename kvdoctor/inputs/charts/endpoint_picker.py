"""llm-d's EndpointPickerConfig: a file of its own, or inside a ConfigMap, a chart's values or a KServe resource."""

from collections.abc import Iterator

from kvdoctor.errors import InputError
from kvdoctor.inputs.intake import Document, Intake
from kvdoctor.model import Basis, Role, Setting
from kvdoctor.model.component import PickerPlugins
from kvdoctor.syntax.tree import Node
from kvdoctor.syntax.yaml_text import parse_trees

_KIND = "EndpointPickerConfig"
_PRODUCER, _LEGACY_SCORER = "precise-prefix-cache-producer", "precise-prefix-cache-scorer"


def read(trees: list[Node], document: Document, intake: Intake) -> bool:
    """Only a picker that indexes KV events depends on the engines' caches."""
    configs = [config for tree in trees for config in _configs(tree)] if _KIND in document.text else []
    found = False
    for config in configs:
        plugins = _plugins(config)
        if plugins.indexes:
            router = document.component(Role.ROUTER, Basis.LAUNCH, "llm-d-epp")
            router.name = router.workload = f"{document.source}:endpoint-picker"
            router.origin, router.picker = config.origin, plugins
            intake.add(router)
            found = True
    return found


def _configs(node: Node) -> Iterator[Node]:
    if node["kind"].value == _KIND:
        yield node
    elif isinstance(node.value, str) and _KIND in node.value:
        try:
            trees = parse_trees(node.value, node.source, node.line or 1)
        except InputError:
            return
        yield from (tree for tree in trees if tree["kind"].value == _KIND)
    else:
        for child in (*node, *(value for key, value in node.items() if key != "annotations")):
            yield from _configs(child)


def _plugins(config: Node) -> PickerPlugins:
    found = PickerPlugins([], [], [])
    for plugin in config["plugins"]:
        kind, source = plugin["type"], plugin.at("parameters.prefixMatchInfoProducerName")
        if kind.text in (_PRODUCER, _LEGACY_SCORER):
            found.indexes.append(Setting("plugin", plugin["name"].text or kind.text, kind.origin))
            topics = plugin.at("parameters.kvEventsConfig.topicFilter")
            found.topic_filters.append(
                Setting("topicFilter", topics.text if topics else "kv@", (topics or kind).origin)
            )
        if kind.text == _LEGACY_SCORER:
            found.score_sources.append(Setting("plugin", plugin["name"].text or kind.text, kind.origin))
        elif source or kind.text == "prefix-cache-scorer":
            found.score_sources.append(Setting("prefixMatchInfoProducerName", source.text, (source or kind).origin))
    return found
