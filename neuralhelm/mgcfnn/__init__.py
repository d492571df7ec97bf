"""The networks of the MGCFNN paper: MGCFNN, MGFNN, MGCNN and FNN, as configurations of one module."""
