"""The gateway adds the vault's secrets to a cell's model and service requests, and counts their cost."""

from ocomb.gateway.access import PORT, Access, Meter, Tokens, model_url, service_url
from ocomb.gateway.door import Door, Gateway

__all__ = ["PORT", "Access", "Door", "Gateway", "Meter", "Tokens", "model_url", "service_url"]
