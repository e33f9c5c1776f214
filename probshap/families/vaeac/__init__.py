"""A variational autoencoder with arbitrary conditioning (Ivanov, Figurnov and Vetrov 2019)."""

from probshap.families.vaeac.family import VaeacFamily

__all__ = ["VaeacFamily"]
