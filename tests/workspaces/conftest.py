from tests.support.workspaces import doomed, runtime, workspace

__all__ = ["doomed", "runtime", "workspace"]
