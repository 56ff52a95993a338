"""The task-by-sample map of information."""

from matplotlib.ticker import MaxNLocator

from models.trust import InformationMap
from services.figures.canvas import new_figure, written


def information_figure(found: InformationMap) -> bytes:
    tasks, samples = len(found.cells), len(found.cells[0])
    edges = -0.5, samples - 0.5, found.first_task + tasks - 0.5, found.first_task - 0.5
    with new_figure(5.6, 3.4) as figure:
        axes = figure.add_subplot(xlabel="sample", ylabel="task")
        top = max(map(max, found.cells)) or 1
        image = axes.imshow(
            found.cells, cmap="cividis", vmin=0, vmax=top, aspect="auto", extent=edges
        )
        for axis in (axes.xaxis, axes.yaxis):
            axis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
        figure.colorbar(image, label=f"{found.term}, nats")
        return written(figure, "png", f"metabound analysis {found.analysis}")
