eaves_module(simulate USES base)
