"""One module for each rule, named `msk<number>_<name>.py`. See docs/writing-a-rule.md."""
