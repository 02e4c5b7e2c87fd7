from tests.conformance.conftest import client

__all__ = ["client"]
