"""Run PTX on the CPU, and judge its synchronisation by what is ordered."""
