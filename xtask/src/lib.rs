//! Development commands for the ndkeel workspace.
