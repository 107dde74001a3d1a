"""What tests, benchmarks and scripts share: real servers, tools and waiting."""
