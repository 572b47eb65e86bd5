eaves_test(simulate)
