"""Says in words why a kernel's figure differs from its dispatches'."""

from collections.abc import Mapping, Sequence

from kernelscope.profile.analysis import Dispatch, Group, MetricInfo, Position
from kernelscope.profile.groups.factors import Cause
from kernelscope.profile.groups.split import MAX_GROUPS, Part
from kernelscope.profile.metrics.aggregate import Figure

HIT_RATES = ("l2_hit_rate", "l1_hit_rate")

_CAUSES: dict[Cause, str] = {
    "gemm_shape": "the GEMM shape",
    "message_size": "the message size",
    "operator": "the operator",
    "input_shapes": "the operator's input shapes",
    "grid": "the grid",
    "gpu": "the GPU",
    "stream": "the stream",
    "process": "the process",
    "first_launch": "a cold first launch",
    "period": "a period",
    "previous_kernel": "the kernel before",
    "drift": "drift over the run",
}
_NOTHING = "nothing recorded sets them apart"


def describe_part(part: Part) -> str:
    """Say what a group's launches have in common. A later split by the same cause is the narrower one."""
    if not part.traits:
        return "all launches"
    phrases = {trait.causes[0]: trait.phrases[0] for trait in part.traits if trait.causes}
    if len(phrases) > 1 and phrases.get("first_launch", "").startswith("after"):
        del phrases["first_launch"]
    unexplained = not part.traits[-1].causes
    rest = ["beyond that, nothing recorded" if phrases else _NOTHING] if unexplained else []
    return "; ".join([*phrases.values(), *rest])


def causes_of(part: Part) -> list[Cause]:
    """List the likeliest cause of each split that led to a group."""
    return list(dict.fromkeys(trait.causes[0] for trait in part.traits if trait.causes))


def explain_kernel(
    parts: Sequence[Part],
    groups: Sequence[Group],
    figures: Mapping[str, Figure],
    about: Mapping[str, MetricInfo],
) -> list[str]:
    """Explain a kernel. `parts` are all of its groups, and `groups` those with chosen dispatches."""
    sentences = _explain_split(parts, about) if len(parts) > 1 else []
    for name in HIT_RATES:
        if figure := figures.get(name):
            sentences += _explain_rate(name, about[name].title, figure, groups)
    return sentences


def _explain_split(parts: Sequence[Part], about: Mapping[str, MetricInfo]) -> list[str]:
    traits = [trait for part in reversed(parts) for trait in part.traits]
    metrics = _listed([_lower(about[name].title) for name in dict.fromkeys(t.metric for t in traits)])
    count = sum(len(part.launches) for part in parts)
    limit = " (the most that are looked for)" if len(parts) == MAX_GROUPS else ""
    sentences = [f"Its {count:,} launches fall into {len(parts)} groups{limit} that differ in {metrics}."]
    causes = list(dict.fromkeys(trait.causes[0] for trait in traits if trait.causes))
    if not causes:
        return [*sentences, "Nothing recorded tells them apart: the cause may be the arguments or the data."]
    smallest = next(trait for trait in traits if trait.causes)
    example = f": {smallest.phrases[0]}" if len(parts) == 2 else ""
    sentences.append(f"What tells them apart is {_listed([_CAUSES[cause] for cause in causes])}{example}.")
    if len(parts) == 2 and smallest.phrases[1:]:
        sentences.append(f"These fit too: {'; '.join(smallest.phrases[1:])}.")
    if not all(trait.causes for trait in traits):
        sentences.append("Between some of the groups, nothing recorded differs.")
    return sentences


def _explain_rate(name: str, title: str, figure: Figure, groups: Sequence[Group]) -> list[str]:
    sentences = []
    if figure.pooled is not None and figure.mean is not None and abs(figure.pooled - figure.mean) >= 1:
        why = "launches with more lookups weigh more in the pooled rate"
        rated = [(g, own) for g in groups if (own := g.metrics.get(name)) and own.pooled is not None]
        if len(rated) > 1 and figure.weight:
            shares = [((own.weight or 0) / figure.weight, own.count / figure.count) for _, own in rated]
            heavy = max(range(len(rated)), key=lambda index: shares[index][0] - shares[index][1])
            why = (
                f"group {rated[heavy][0].number}, at {rated[heavy][1].pooled:.2f}%, has "
                f"{shares[heavy][1]:.0%} of the launches but {shares[heavy][0]:.0%} of the lookups"
            )
        sentences.append(
            f"The {title} is {figure.pooled:.2f}% pooled and {figure.mean:.2f}% as a mean: {why}."
        )
    if len(groups) > 1 and figure.mean is not None:
        ranges = [(own.min, own.max) for g in groups if (own := g.metrics.get(name)) and own.count]
        averages = {"the mean": figure.mean, "the pooled rate": figure.pooled}
        far = [
            word
            for word, value in averages.items()
            if value is not None
            and not any((low or 0) - 5 <= value <= (high or 0) + 5 for low, high in ranges)
        ]
        if far:
            sentences.append(f"No launch's {title} is near {' or '.join(far)}: only the groups describe it.")
    if figure.idle and figure.count:
        sentences.append(
            f"{figure.idle:,} launches made no lookups, so they have no {title} and are left out."
        )
    return sentences


def explain_dispatch(
    dispatch: Dispatch,
    parts: Sequence[Part],
    positions: Mapping[str, Position],
    about: Mapping[str, MetricInfo],
) -> list[str]:
    """Say where a dispatch stands among its kernel's, and why."""
    count, part = sum(len(part.launches) for part in parts), parts[dispatch.group - 1]
    sentences = [
        f"Dispatch {dispatch.id} is launch {dispatch.launch:,} of {count:,} of kernel {dispatch.rank}."
    ]
    if len(parts) > 1:
        sentences.append(
            f"It is in group {dispatch.group} of {len(parts)}, with {len(part.launches):,} of the launches: "
            f"{describe_part(part)}."
        )
    elif count > 1:
        cold = " It is the first launch, which may run cold." if dispatch.launch == 1 else ""
        sentences.append(f"The launches form one group: they differ too little or too evenly to split.{cold}")
    for name in HIT_RATES if count > 1 else ():
        if position := positions.get(name):
            sentences.append(_compare_rate(about[name].title, position, len(parts) > 1))
    return sentences


def _compare_rate(title: str, position: Position, split: bool) -> str:
    if position.value is None:
        return f"It has no {title}: it made no lookups, or a pass lacks it."
    kernel = position.kernel
    pooled = "cannot be pooled" if kernel.pooled is None else f"is {kernel.pooled:.2f}% pooled"
    mean = f"a mean of {kernel.mean:.2f}%"
    group = f"its group's mean is {position.group.mean:.2f}%, and " if split and position.group else ""
    return f"Its {title} is {position.value:.2f}%; {group}the kernel's {pooled}, with {mean}."


def _lower(title: str) -> str:
    return title if title[1].isupper() or title[1].isdigit() else title[0].lower() + title[1:]


def _listed(words: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(words[:-1]), words[-1]]))
