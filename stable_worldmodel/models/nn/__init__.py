"""Network layers that know nothing of world models. `models.layers` offers the public ones."""
