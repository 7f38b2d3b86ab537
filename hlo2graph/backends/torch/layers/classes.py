"""One class for the modules that have the same code. The numbers that differ are its arguments."""

from __future__ import annotations

import re
from collections import Counter, defaultdict
from collections.abc import Container, Hashable, Iterable, Sequence
from dataclasses import dataclass, replace

from hlo2graph.backends.torch import source
from hlo2graph.backends.torch.forward import Forward
from hlo2graph.backends.torch.layers import declarations
from hlo2graph.backends.torch.layers.declarations import Declaration, Setting
from hlo2graph.backends.torch.layers.methods import Methods
from hlo2graph.backends.torch.members import Member
from hlo2graph.backends.torch.python.expressions import Expression, attribute, code, subscript
from hlo2graph.backends.torch.python.names import camel_case, quoted
from hlo2graph.backends.torch.python.skeletons import Skeleton
from hlo2graph.names import Namespace

Column = tuple[str, ...]  # a setting's value in each module of a class
_ACRONYMS = {"Mlp": "MLP", "Ffn": "FFN", "Moe": "MoE", "Self": "SelfAttention"}
_TABLE = "nn.Buffer(constants["
_LARGEST_FACTOR = 8  # by which one size is written in terms of another


@dataclass(eq=False)
class _Class:
    modules: list[Member]
    name: str = ""


def written(methods: Methods) -> list[str]:
    """The source of each class, `Model` last."""
    classes = _Classes(methods)
    return [classes.source(each) for each in classes.all]


class _Classes:
    def __init__(self, methods: Methods) -> None:
        self._methods, self._model = methods, methods.model
        self._skeletons = {
            module: [Skeleton(method.methods) for method in named.values()]
            for module, named in methods.written.items()
        }
        self._found: dict[Hashable, _Class] = {}
        self._form(self._model.root)
        self.all = list(self._found.values())
        _name(self.all[:-1])
        self.all[-1].name = "Model"
        self._calls: dict[Member, Declaration] = {}  # of the classes that are written already
        self._tables = set(self._model.tables)

    def _form(self, member: Member) -> Hashable:
        """All but the settings. Inner classes are found before those that hold them."""
        if member.is_layer or member.value is not None:
            return self._model.layers.get(member) or declarations.of_tensor(member)
        inner = {name: self._form(each) for name, each in member.members.items()}
        if member.is_list:
            return member in self._methods.chains, tuple(dict.fromkeys(inner.values()))
        if member not in self._skeletons:
            return tuple(inner.items())
        form = tuple(inner.items()), *(each.form for each in self._skeletons[member])
        found = self._found.setdefault((member.parent is None, form), _Class([]))
        found.modules.append(member)
        return found

    def _declaration(self, member: Member, loops: Container[int] = ()) -> Declaration:
        if member in self._tables:
            return _TABLE, quoted(".".join(member.path)), "], persistent=False)"
        if member.value is not None:
            return declarations.of_tensor(member)
        if known := self._model.layers.get(member) or self._calls.get(member):
            return known
        is_chain = member in self._methods.chains
        return declarations.of_container(member, self._inner(member), is_chain, loops)

    def _inner(self, group: Member) -> dict[str, Declaration]:
        return {name: self._declaration(each) for name, each in group.members.items()}

    def source(self, found: _Class) -> str:
        """Modules whose lists differ in more than their lengths need a class each after all."""
        alike: dict[Hashable, dict[Member, list[Declaration]]] = defaultdict(dict)
        loops: dict[str, set[int]] = defaultdict(set)  # the runs of a list that some module repeats
        for name, each in (item for module in found.modules for item in module.members.items()):
            runs = declarations.runs(self._inner(each)) if each.is_list else []
            loops[name].update(i for i, run in enumerate(runs) if len(run) > 1)
        for module in found.modules:
            members = [self._declaration(x, loops[name]) for name, x in module.members.items()]
            alike[tuple(members)][module] = members
        names = [found.name, *(f"{found.name}_{i + 1}" for i in range(1, len(alike)))]
        return "\n\n\n".join(map(self._source, names, alike.values()))

    def _source(self, name: str, members: dict[Member, list[Declaration]]) -> str:
        modules, first = list(members), next(iter(members))
        lines = [list(zip(*x, strict=True)) for x in zip(*members.values(), strict=True)]
        attributes = [*first.members, *self._methods.written[first]]
        arguments = _Arguments(attributes, (alike for line in lines for alike in line))
        body = []
        for member, line in zip(first.members, lines, strict=True):
            filled = tuple(map(arguments.filled, line))
            body.append(source.assignment(member, declarations.text(filled)))
        functions = []
        for i, (title, method) in enumerate(self._methods.written[first].items()):
            peers = [self._methods.written[module][title] for module in modules]
            columns = zip(*(self._skeletons[module][i].numbers for module in modules), strict=True)
            self._skeletons[first][i].fill([arguments.number(x, peers) for x in columns])
            types = {tuple(x.type_name for x in (*y.graph.inputs, *y.graph.outputs)) for y in peers}
            functions += source.functions(method, title, is_documented=len(types) == 1)
        body += [f"self.{kept} = {arguments.names[x]}" for x, kept in arguments.kept.items()]
        if any(_TABLE in declaration for declaration in members[first]):
            body.insert(0, "constants = read_constants()")
        if first.parent is None:
            ways = [
                [code(x.access(first, "self")).text for x in t] for t in self._model.ties.items()
            ]
            body += [f"{second} = {original}" for second, original in ways]
        for i, module in enumerate(modules):
            settings, is_keyword = [], False
            for column, argument in arguments.names.items():
                is_keyword = is_keyword or not argument.endswith(("channels", "features"))
                settings.append(Setting(argument, column[i], is_keyword=is_keyword))
            self._calls[module] = declarations.called(name, settings)
        parameters = [f"{name}: {_annotation(x)}" for x, name in arguments.names.items()]
        return source.module_class(name, parameters, body, functions)


class _Arguments:
    """Those of a class's constructor: one for each way in which its modules differ."""

    def __init__(self, attributes: Sequence[str], parts: Iterable[Sequence[str | Setting]]) -> None:
        self.names: dict[Column, str] = {}
        self.kept: dict[Column, str] = {}  # as attributes, for the methods
        self._namespace, self._attributes = Namespace(first=2), Namespace(reserved=attributes)
        self._wishes: dict[Column, list[str]] = defaultdict(list)
        for alike in parts:
            if isinstance(alike[0], Setting):
                self._wishes[_column(alike)].append(alike[0].name)

    def filled(self, alike: Sequence[str | Setting]) -> str | Setting:
        if not isinstance(first := alike[0], Setting):
            return first
        return replace(first, value=self._written(_column(alike)))

    def number(self, column: Column, peers: Sequence[Forward]) -> Expression:
        if len(set(column)) == 1:
            return column[0]
        method, *parts = peers[0].methods
        for i, x in enumerate(peers[0].graph.inputs if not parts else ()):
            for axis in range(x.rank):
                shapes = (peer.graph.inputs[i].shape[axis : axis + 1] for peer in peers)
                if tuple(str(n) for shape in shapes for n in shape if type(n) is int) == column:
                    return subscript(attribute(method.parameters[i], "shape"), axis)
        if column not in self.kept:
            wish = "size" if _annotation(column) == "int" else "factor"
            self.kept[column] = self._attributes.claim(self._argument(column, wish))
        return f"self.{self.kept[column]}"

    def _written(self, column: Column) -> str:
        if len(set(column)) == 1:
            return column[0]
        for other, name in self.names.items() if column not in self.names else ():
            for factor in range(2, _LARGEST_FACTOR + 1) if _annotation(other) == "int" else ():
                if tuple(str(factor * int(x)) for x in other) == column:
                    return f"{factor} * {name}"
        wish, *others = self._wishes[column]
        side, _, unit = wish.partition("_")
        if side == "in" and f"out_{unit}" in others:
            wish = unit
        elif side == "out" and (wish in self._namespace or unit in self._namespace):
            wish = f"hidden_{unit}"
        return self._argument(column, wish)

    def _argument(self, column: Column, wish: str) -> str:
        if column not in self.names:
            self.names[column] = self._namespace.claim(wish)
        return self.names[column]


def _column(alike: Sequence[str | Setting]) -> Column:
    return tuple(part.value for part in alike if isinstance(part, Setting))


def _annotation(column: Column) -> str:
    kinds = {r"-?\d+": "int", r"True|False": "bool", r"torch\..*": "torch.dtype", r"[^(]*": "float"}
    matching = (kind for form, kind in kinds.items() if all(re.fullmatch(form, x) for x in column))
    return next(matching, "int | tuple[int, ...]")


def _name(classes: Sequence[_Class]) -> None:
    """After the modules, and where that is not enough after what holds them, or what they hold."""
    alike: dict[str, list[_Class]] = defaultdict(list)
    for each in classes:
        words = Counter(_words(module)[-1] for module in each.modules)
        if len(words) > 1:  # `AttentionNorm` and `FinalNorm` are a `Norm`
            words = Counter(re.sub(".*(?=[A-Z][a-z])", "", word) for word in words.elements())
        alike[words.most_common(1)[0][0]].append(each)
    names = Namespace("", reserved=source.reserved(), first=2)
    for word, family in alike.items():
        marks = [_marks(each) for each in family]
        for each, own in zip(family, marks, strict=True):
            others = [other for other in marks if other is not own]
            telling = (x for x in own if others and not any(x in other for other in others))
            mark = next(telling, "Inner" if word in source.reserved() else "")
            each.name = names.claim(mark + word)


def _words(module: Member) -> list[str]:
    """`["Encoder", "Layer"]` for `encoder.layers.3`."""
    words = []
    for group in [*reversed(list(module.groups())), module]:
        if group.parent and not group.parent.is_numbered:
            word = _word(group.path[-1])
            is_plural = group.is_numbered and word.endswith("s") and not word.endswith("ss")
            words.append("Block" if len(word) < 2 else word[:-1] if is_plural else word)
    return words


def _word(name: str) -> str:
    word = camel_case(name).rstrip("0123456789")
    return _ACRONYMS.get(word, word)


def _marks(found: _Class) -> list[str]:
    """The words that hold for all of a class's modules."""
    first, *others = (_words(module)[:-1] for module in found.modules)
    outer = [word for word in reversed(first) if all(word in words for words in others)]
    inner = [_word(name) for name in found.modules[0].members if not name.isdigit()]
    return [*outer, *inner]
