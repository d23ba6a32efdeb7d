"""Settings: how they are declared, layered, validated, read and saved. Imports no ML framework."""
