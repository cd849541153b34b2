"""Patch Ultralytics so that it builds and loads models with rankcut's rows."""

import functools
from typing import Any


def patch_ultralytics_tasks(tasks: Any) -> None:
    """Wrap the parser, loader and model constructor in `tasks`, which is `ultralytics.nn.tasks`.

    This runs while Ultralytics is still being imported, so each wrapper defers its own import.
    """
    stock_parser = tasks.parse_model
    stock_loader = tasks.torch_safe_load
    stock_init = tasks.DetectionModel.__init__

    @functools.wraps(stock_parser)
    def parse_model(*args: Any, **kwargs: Any) -> Any:
        from rankcut.model import parser

        return parser.parse_model(stock_parser, *args, **kwargs)

    @functools.wraps(stock_loader)
    def torch_safe_load(*args: Any, **kwargs: Any) -> Any:
        from rankcut.model import stock_modules

        stock_modules.register_safe_globals()
        return stock_loader(*args, **kwargs)

    @functools.wraps(stock_init)
    def initialize_model(model: Any, *args: Any, **kwargs: Any) -> None:
        from rankcut.model import stock_modules

        stock_init(model, *args, **kwargs)
        stock_modules.convert_to_stock_modules(model)

    tasks.parse_model = parse_model
    tasks.torch_safe_load = torch_safe_load
    tasks.DetectionModel.__init__ = initialize_model
