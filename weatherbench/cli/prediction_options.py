"""The options that `predict` and `figure` share."""

import click

import weatherbench
from weatherbench.cli import method_options, options

effect = options.combine_options(
    click.option("--effect", metavar="NAME", help="Render this on each input first; see `weatherbench list effects`."),
    click.option("--severity", type=float, metavar="X", help="The strength of the effect."),
)
plot_conf = click.option(
    "--plot-conf", type=float, metavar="X", help="Draw the boxes above this score.  [default: 0.25, or --conf if set]"
)


def load_methods(
    arguments: method_options.MethodOptions, suite: "weatherbench.Suite | None", has_effect: bool
) -> "list[weatherbench.Method]":
    """Load the methods that `arguments` name for `suite`. A preprocessor or an effect alone implies no detector."""
    names_detector = arguments["detector"] or arguments["method"] or arguments["weights"]
    if not names_detector and (arguments["preprocessor"] or has_effect):
        arguments = arguments | {"detector": ("none",)}
    return method_options.load_methods(arguments, suite)
