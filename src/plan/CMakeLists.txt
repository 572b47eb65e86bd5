eaves_module(plan USES model cost solver)
