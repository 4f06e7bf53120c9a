"""Before a resume under another minor release of Ray changes anything, it verifies that everything loads."""
