"""The inverter's networks. Each maps normalised complex data to a standardised image."""
