"""Stands in for SGLang's compiled GPU kernels, which its CPU path imports and never calls.

Every name and submodule imports, and every call raises.
"""

import sys
from importlib.machinery import ModuleSpec


class _Finder:
    def find_spec(self, name, path=None, target=None):
        is_ours = name.startswith(f"{__name__}.") and not name.endswith(".scalar_type")
        return ModuleSpec(name, self, is_package=True) if is_ours else None

    def create_module(self, spec):
        return None

    def exec_module(self, module):
        module.__getattr__ = __getattr__


def __getattr__(name):
    if name == "scalar_type" or name.startswith("__"):
        raise AttributeError(name)

    def kernel(*args, **kwargs):
        raise NotImplementedError(f"sgl_kernel's {name} needs a GPU")

    return kernel


sys.meta_path.append(_Finder())
