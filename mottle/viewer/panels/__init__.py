"""The parts of the control panel. Values come from clients, so each is checked before it is used."""
