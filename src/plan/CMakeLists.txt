eaves_module(plan USES model cost solver simulate)
# The entry point of `estimate`, which ranks the same layouts.
file(CREATE_LINK ${PROJECT_SOURCE_DIR}/include/eaves/estimate ${PROJECT_BINARY_DIR}/include/plan/eaves/estimate SYMBOLIC)
