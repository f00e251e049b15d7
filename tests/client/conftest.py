from tests.server.service.conftest import hold, logged, network

__all__ = ["hold", "logged", "network"]
