eaves_module(cost USES ops hardware)
