"""One module for each benchmark, with a `main(arguments)`. Each reports ratios from one run."""
