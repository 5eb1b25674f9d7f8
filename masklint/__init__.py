"""masklint finds padding masks that are lost or misused."""

__version__ = "0.2.0"
__all__ = ["audit", "audit_function", "repair"]

TYPE_CHECKING = False  # Spares `import masklint` the cost of `typing`.
if TYPE_CHECKING:
    from masklint.runtime import audit, audit_function, repair
else:

    def __getattr__(name: str) -> object:
        """Load the parts that need Keras on first use, so that the linter runs without it."""
        from importlib import import_module

        if name in __all__:
            return getattr(import_module("masklint.runtime"), name)
        if name in ("layers", "losses", "testing"):
            return import_module(f"masklint.{name}")
        raise AttributeError(f"module 'masklint' has no attribute {name!r}")
