"""Charts for the training report."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from pcda.visualization.colors import get_part_colors

Array = NDArray[Any]
History = Sequence[Mapping[str, float]]
OUTSIDE_LEGEND: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1), "frameon": False}
MAX_LEGEND_ROWS = 14
MAX_ANNOTATED_CLASSES = 20  # Larger confusion matrices have no space for counts.


def _create_figure(column_count: int, height: float = 3.4) -> tuple[Figure, Any]:
    figure = Figure((10, height), layout="constrained")
    subplots = figure.subplots(1, column_count, squeeze=False)[0]
    for axes in subplots:
        axes.spines[["top", "right"]].set_visible(False)
    return figure, subplots


def _add_class_legend(axes: Any, handles: Any, classes: Sequence[str]) -> None:
    column_count = math.ceil(len(classes) / MAX_LEGEND_ROWS)
    axes.legend(handles, classes, ncols=column_count, fontsize=8, **OUTSIDE_LEGEND)


def plot_curves(loss_history: History, validation_history: History) -> Figure:
    """Plot the training losses and the validation metrics against the epoch.

    Args:
        loss_history: Records with the keys "epoch", which may be fractional, and "loss/NAME".
        validation_history: Records with the keys "epoch" and "val/NAME".

    Returns:
        A figure with two subplots.
    """
    figure, (loss_axes, metric_axes) = _create_figure(2)
    for axes, history, prefix, title in (
        (loss_axes, loss_history, "loss/", "loss"),
        (metric_axes, validation_history, "val/", "validation, %"),
    ):
        for key in dict.fromkeys(key for record in history for key in record):
            if key.startswith(prefix):
                records = [record for record in history if key in record]
                epochs = [record["epoch"] for record in records]
                values = [record[key] for record in records]
                axes.plot(epochs, values, marker=".", label=key.removeprefix(prefix))
        axes.set(xlabel="epoch", ylabel=title)
        axes.set_xlim(left=0)
        axes.xaxis.set_major_locator(MaxNLocator(integer=True))
        axes.legend(frameon=False, fontsize=8)
    metric_axes.set_ylim(top=min(100.5, metric_axes.get_ylim()[1]))
    return figure


def plot_pseudo_labels(counts: Array, classes: Sequence[str], accuracy: Array | None) -> Figure:
    """Plot the number of pseudo labels per class and round, and their accuracy if known.

    Args:
        counts: Pseudo-label counts, shape `[rounds, classes]`, starting at round 2.
        classes: The class names.
        accuracy: Pseudo-label accuracy in percent, shape `[rounds]`, or None.

    Returns:
        A figure with one subplot, or two with `accuracy`.
    """
    figure, axes = _create_figure(1 if accuracy is None else 2)
    rounds = np.arange(len(counts)) + 2
    bottoms = counts.cumsum(1) - counts
    colors = get_part_colors(np.arange(len(classes)))
    bars = [
        axes[0].bar(rounds, count, bottom=bottom, color=color)
        for count, bottom, color in zip(counts.T, bottoms.T, colors, strict=True)
    ]
    axes[0].set(xlabel="round", ylabel="pseudo labels", xticks=rounds)
    _add_class_legend(axes[0], bars, classes)
    if accuracy is not None:
        axes[1].plot(rounds, accuracy, marker="o")
        axes[1].set(xlabel="round", ylabel="pseudo-label accuracy, %", xticks=rounds, ylim=(0, 102))
    return figure


def plot_feature_embedding(
    features: Array, labels: Array, is_target: Array, classes: Sequence[str]
) -> Figure:
    """Plot a joint t-SNE embedding of source and target features.

    Args:
        features: Global features, shape `[N, D]`.
        labels: Class indices, shape `[N]`.
        is_target: Boolean domain mask, shape `[N]`.
        classes: The class names. If empty, the subplot that is colored by class is omitted.

    Returns:
        A figure with one subplot colored by domain, and one colored by class.
    """
    from sklearn.decomposition import PCA
    from sklearn.manifold import TSNE

    components = PCA(min(30, *features.shape), random_state=0).fit_transform(features)
    tsne = TSNE(perplexity=min(30, len(features) / 3), max_iter=350, random_state=0)
    x, y = tsne.fit_transform(components).T
    figure, axes = _create_figure(2 if classes else 1, height=4.2)
    for domain, mask, marker in ("source", ~is_target, "o"), ("target", is_target, "^"):
        axes[0].scatter(x[mask], y[mask], 12, marker=marker, label=domain, alpha=0.7, linewidths=0)
        if classes:
            colors = get_part_colors(labels[mask])
            axes[1].scatter(x[mask], y[mask], 12, colors, marker=marker, linewidths=0)
    axes[0].legend(frameon=False)
    if classes:
        class_colors = get_part_colors(np.arange(len(classes)))
        handles = [axes[1].scatter([], [], color=color) for color in class_colors]
        _add_class_legend(axes[1], handles, classes)
    for subplot in axes:
        subplot.set_axis_off()
    return figure


def plot_class_distribution(counts: Mapping[str, Array], classes: Sequence[str]) -> Figure:
    """Plot two class distributions as grouped bars.

    Args:
        counts: Two arrays of class counts, shape `[classes]`, by legend entry.
        classes: The class names.

    Returns:
        A figure with one subplot.
    """
    figure, (axes,) = _create_figure(1)
    positions = np.arange(len(classes))
    for offset, (name, count) in zip((-0.2, 0.2), counts.items(), strict=True):
        axes.bar(positions + offset, 100 * count / count.sum(), 0.4, label=name)
    axes.set_xticks(positions, classes, rotation=30, ha="right")
    axes.set_ylabel("frequency, %")
    axes.legend(**OUTSIDE_LEGEND)
    return figure


def plot_confusion_matrix(matrix: Array, classes: Sequence[str]) -> Figure:
    """Plot a confusion matrix, with each row shaded relative to its sum.

    Args:
        matrix: Counts, shape `[true class, predicted class]`.
        classes: The class names.

    Returns:
        A figure with one subplot.
    """
    figure, (axes,) = _create_figure(1, height=float(np.clip(0.45 * len(classes) + 1, 3, 10)))
    fractions = matrix / matrix.sum(1, keepdims=True).clip(1)
    axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
    axes.set_xticks(range(len(classes)), classes, rotation=45, ha="right")
    axes.set_yticks(range(len(classes)), classes)
    axes.set(xlabel="predicted", ylabel="true")
    if len(classes) <= MAX_ANNOTATED_CLASSES:
        for row, column in np.argwhere(matrix):
            color = "white" if fractions[row, column] > 0.5 else "black"
            count = matrix[row, column]
            axes.text(column, row, count, ha="center", va="center", color=color, size=8)
    return figure
