"""The options that `sim` and `emulate` both pass to the executor."""

import click

schedules = click.option(
    "--schedules", metavar="N", type=int, help="Try N orders of warps and blocks. Default: as a budget of steps allows."
)
seed = click.option(
    "--seed", metavar="N", type=int, default=0, help="The number of the first order to try. Default: 0."
)
profile = click.option("--profile", is_flag=True, help="Count bank conflicts and sectors by source line.")
