"""Generator functions, one module per operator family. Importing a module registers its functions.

Variant names seed the random generator and name the committed cases, so renaming a tag changes the test data.
testdata/README.md defines the tags.
"""
