eaves_module(analysis USES trace cost simulate)
