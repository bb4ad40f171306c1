"""`skipper demo` kills a real worker, and shows another finishing its order."""
