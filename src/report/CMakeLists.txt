eaves_module(report USES render analysis sweep tune plan)
