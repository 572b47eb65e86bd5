eaves_test(cost)
