"""Speed from outside: a plain module's graph is captured, and passes put fastsod's ops into it."""

from fastsod.graph.explanation import Explanation, explain
from fastsod.graph.views import freeze, optimize

__all__ = ["Explanation", "explain", "freeze", "optimize"]
