"""The algorithmic tasks of Graves, Wayne and Danihelka (2014), Neural Turing Machines."""
