"""The benchmarks. test/README.md says how to run them and how to add one."""
