"""ROC plots, as PNG files."""

from io import BytesIO
from typing import Any

from matplotlib.figure import Figure

from sfumato.evaluation.tables import title

_AXES = {
    "matching": ("False-accept rate", "True-accept rate", "log"),
    "gender": ("Women read as men", "Men read as men", "linear"),
}


def roc_plot(topic: str, judge: str, results: dict[str, Any]) -> bytes:
    """One curve for each of a matcher's scenarios, or of a classifier's kinds of picture."""
    figure = Figure((6.4, 5.4), dpi=110, layout="constrained")
    axes = figure.subplots()
    for key, result in results.items():
        # Members are many and thin, so that the main curves stand out.
        minor = key[-1].isdigit()
        axes.plot(
            *result["roc"].values(),
            label=title(key),
            linewidth=0.8 if minor else 1.8,
            linestyle="--" if "jpeg" in key or key == "mean_of_members" else "-",
        )
    x_label, y_label, scale = _AXES[topic]
    if topic == "gender":
        axes.plot([0, 1], [0, 1], color="grey", linestyle=":", label="chance")
    axes.set(xlabel=x_label, ylabel=y_label, xscale=scale, ylim=(-0.01, 1.01))
    axes.set_title(judge, parse_math=False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=3, fontsize="small", frameon=False)
    file = BytesIO()
    figure.savefig(file, format="png")
    return file.getvalue()
