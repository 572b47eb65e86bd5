eaves_module(base LIBRARIES nlohmann_json::nlohmann_json eaves::utf8proc eaves::sqlite Threads::Threads)
